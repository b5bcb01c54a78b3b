-- A SQLite database at revision 0002, with the jobs of shop.py cut short at 2026-03-01 02:05 UTC. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE cronfan_activity (
	job VARCHAR(120) NOT NULL,
	called_at DATETIME,
	failures BIGINT DEFAULT 0 NOT NULL,
	failing_since DATETIME,
	PRIMARY KEY (job)
);
INSERT INTO "cronfan_activity" VALUES('expire','2026-03-01 01:10:05.000000',0,NULL);
INSERT INTO "cronfan_activity" VALUES('invoices','2026-03-01 01:10:05.000000',0,NULL);
INSERT INTO "cronfan_activity" VALUES('quotes','2026-03-01 01:10:05.000000',0,NULL);
INSERT INTO "cronfan_activity" VALUES('sync','2026-03-01 01:10:05.000000',0,NULL);
CREATE TABLE cronfan_attempts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	item_id BIGINT NOT NULL,
	number INTEGER NOT NULL,
	ending VARCHAR(12) NOT NULL,
	worker TEXT NOT NULL,
	started_at DATETIME NOT NULL,
	finished_at DATETIME NOT NULL,
	seconds DOUBLE,
	error TEXT,
	traceback TEXT,
	exit_code INTEGER,
	output TEXT
);
INSERT INTO "cronfan_attempts" VALUES(1,4,1,'rejected','shop-1:4711','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1.15160999939689645543e-04,'Reject: no address','Traceback (most recent call last):
cronfan.errors.Reject: no address
',NULL,NULL);
INSERT INTO "cronfan_attempts" VALUES(2,9,1,'failed','shop-1:4711','2026-03-01 01:10:00.040001','2026-03-01 01:10:00.040001',1.12367000156154972501e-04,'TimeoutError: no answer','Traceback (most recent call last):
TimeoutError: no answer
',NULL,NULL);
CREATE TABLE cronfan_audit (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	at DATETIME NOT NULL,
	actor TEXT NOT NULL,
	via VARCHAR(12) NOT NULL,
	action VARCHAR(12) NOT NULL,
	job VARCHAR(120) NOT NULL,
	period VARCHAR(255),
	filters TEXT NOT NULL,
	items INTEGER DEFAULT 0 NOT NULL,
	running INTEGER DEFAULT 0 NOT NULL
);
INSERT INTO "cronfan_audit" VALUES(1,'2026-03-01 01:10:00.000000','alice','python','pause','invoices:on_finish',NULL,'{}',0,0);
INSERT INTO "cronfan_audit" VALUES(2,'2026-03-01 01:10:00.000000','alice','python','pause','app:on_dead',NULL,'{}',0,0);
INSERT INTO "cronfan_audit" VALUES(3,'2026-03-01 01:10:00.000000','alice','python','pause','offers',NULL,'{}',0,0);
INSERT INTO "cronfan_audit" VALUES(4,'2026-03-01 01:10:00.000000','alice','python','run','quotes','spring','{}',0,0);
CREATE TABLE cronfan_changes (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	item_key VARCHAR(255) NOT NULL,
	item_group VARCHAR(255),
	payload TEXT NOT NULL,
	trace TEXT,
	created_at DATETIME NOT NULL,
	due_at DATETIME NOT NULL
);
CREATE TABLE cronfan_durations (
	job VARCHAR(120) NOT NULL,
	up_to_ms BIGINT NOT NULL,
	calls BIGINT NOT NULL,
	seconds DOUBLE NOT NULL,
	PRIMARY KEY (job, up_to_ms)
);
INSERT INTO "cronfan_durations" VALUES('expire',1,1,1.24554999956671963445e-04);
INSERT INTO "cronfan_durations" VALUES('invoices',1,3,3.56350000174643355421e-04);
INSERT INTO "cronfan_durations" VALUES('quotes',1,1,3.84572000029947957955e-04);
INSERT INTO "cronfan_durations" VALUES('sync',1,1,1.07569000192597741261e-04);
CREATE TABLE cronfan_group_checks (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	item_group VARCHAR(255) NOT NULL,
	due_at DATETIME NOT NULL
);
CREATE TABLE cronfan_group_items (
	item_id BIGINT NOT NULL,
	job VARCHAR(120) NOT NULL,
	item_group VARCHAR(255) NOT NULL,
	admitted BOOLEAN DEFAULT 0 NOT NULL,
	due_at DATETIME NOT NULL,
	PRIMARY KEY (item_id)
);
CREATE TABLE cronfan_holds (
	scope VARCHAR(130) NOT NULL,
	held BOOLEAN DEFAULT 0 NOT NULL,
	provider TEXT,
	PRIMARY KEY (scope)
);
CREATE TABLE cronfan_inbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job TEXT NOT NULL,
	item_key TEXT,
	payload TEXT,
	item_group TEXT,
	run_at DATETIME,
	again BOOLEAN,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	rejected BOOLEAN DEFAULT 0 NOT NULL,
	reason TEXT
);
CREATE TABLE cronfan_items (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	run_id BIGINT NOT NULL,
	token BIGINT,
	worker_id BIGINT,
	created_at DATETIME NOT NULL,
	due_at DATETIME NOT NULL,
	first_attempt_at DATETIME,
	started_at DATETIME,
	finished_at DATETIME,
	attempts INTEGER DEFAULT 0 NOT NULL,
	interruptions INTEGER DEFAULT 0 NOT NULL,
	alone BOOLEAN DEFAULT 0 NOT NULL,
	cancelling BOOLEAN DEFAULT 0 NOT NULL,
	job VARCHAR(120) NOT NULL,
	state VARCHAR(12) NOT NULL,
	"key" VARCHAR(255) NOT NULL,
	payload TEXT NOT NULL,
	last_error TEXT,
	trace TEXT, generation INTEGER DEFAULT 0 NOT NULL, stopping BOOLEAN DEFAULT 0 NOT NULL, no_input BOOLEAN DEFAULT 0 NOT NULL, result TEXT, redo_followers TEXT, item_group VARCHAR(255), own_period TEXT, again_from INTEGER, noted_recoveries INTEGER, cause VARCHAR(12),
	CONSTRAINT cronfan_items_state CHECK (state IN ('queued', 'running', 'done', 'dead', 'cancelled'))
);
INSERT INTO "cronfan_items" VALUES(1,4,NULL,326324820482448059,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'expire','done','2026-03-01T01:00:00Z','null',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(2,1,NULL,326324820482448059,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'quotes','done','spring','null',NULL,NULL,0,0,0,'{"cents":1250}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(3,5,NULL,326324820482448059,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'sync','done','2026-03-01T01:00:00Z','null',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(4,2,NULL,326324820482448059,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'invoices','dead','josé','{"plan":"équipe"}','Reject: no address',NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'b06a2a4b7503');
INSERT INTO "cronfan_items" VALUES(5,2,NULL,326324820482448059,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001',1,0,0,0,'invoices','done','4711','{"plan":"solo"}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(6,0,NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,NULL,NULL,0,0,0,0,'app:on_dead','queued','25bcd25f8f874b0688e9b9081eaf8c46','{"subject":{"id":4,"job":"invoices","period":"2026-01","key":"josé","payload":{"plan":"équipe"},"attempts":1,"last_error":"Reject: no address","finished_at":"2026-03-01T01:10:00Z","state":"dead"},"period":{"key":"2026-01","start":"2026-01-01T00:00:00+01:00","end":"2026-02-01T00:00:00+01:00","scheduled_at":"2026-02-01T02:00:00+01:00"},"timezone":"Europe/Prague"}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(7,6,NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,NULL,NULL,0,0,0,0,'offers','queued','spring','{"cents":1250}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(8,0,NULL,NULL,'2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001',NULL,NULL,NULL,0,0,0,0,'invoices:on_finish','queued','ff7ce0dd7a1d49d2875cc79ae42a2f63','{"subject":{"job":"invoices","period":"2026-01","state":"failed","counts":{"queued":0,"running":0,"done":1,"dead":1,"cancelled":0},"error":null,"started_at":"2026-03-01T01:10:00Z","finished_at":"2026-03-01T01:10:00.020001Z"},"period":{"key":"2026-01","start":"2026-01-01T00:00:00+01:00","end":"2026-02-01T00:00:00+01:00","scheduled_at":"2026-02-01T02:00:00+01:00"},"timezone":"Europe/Prague"}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(9,3,NULL,326324820482448059,'2026-03-01 01:10:00.020001','2026-03-01 02:10:00.040001','2026-03-01 01:10:00.040001','2026-03-01 01:10:00.040001',NULL,1,0,0,0,'invoices','queued','josé','{"plan":"équipe"}','TimeoutError: no answer',NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'321439d474a6');
INSERT INTO "cronfan_items" VALUES(10,0,NULL,NULL,'2026-03-01 01:10:05.000000','2026-03-01 03:10:05.000000',NULL,NULL,NULL,0,0,0,0,'export','queued','order-7','{"order":7}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE cronfan_jobs (
	name VARCHAR(120) NOT NULL,
	definition TEXT NOT NULL,
	orphaned BOOLEAN DEFAULT 0 NOT NULL,
	paused BOOLEAN DEFAULT 0 NOT NULL,
	plan_cursor TEXT,
	next_at DATETIME,
	rate_at DATETIME, feeds BOOLEAN DEFAULT 0 NOT NULL, needs_format_2 BOOLEAN DEFAULT 0 NOT NULL, fenced BOOLEAN DEFAULT 0 NOT NULL, awaits_upgrade BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "cronfan_jobs" VALUES('app:on_dead','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":null,"result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":null}',0,1,NULL,NULL,NULL,0,0,0,0);
INSERT INTO "cronfan_jobs" VALUES('expire','{"timetable":{"schedule":3600,"timezone":"UTC","covers":null,"start":"2026-02-28T00:00:00Z"},"timezone":"UTC","catch_up":"latest","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":null,"result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-03-01T01:00:00Z","retired":[]}','2026-03-01 02:00:00.000000',NULL,0,0,0,0);
INSERT INTO "cronfan_jobs" VALUES('export','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":null,"result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,NULL,NULL,NULL,0,0,0,0);
INSERT INTO "cronfan_jobs" VALUES('invoices','{"timetable":{"schedule":"0 2 1 * *","timezone":"Europe/Prague","covers":"previous_month","start":"2026-01-31T23:00:00Z"},"timezone":"Europe/Prague","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":null,"result":false,"overlap":"queue","retry":{"attempts":3,"delay":3600.0,"max_delay":3600.0,"jitter":0.0},"timeout":30.0,"concurrency":2,"rate":50.0,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":3600.0,"keep":34560000.0,"has_source":true,"source_timeout":null,"finish_hook":"invoices:on_finish","dead_hook":"app:on_dead"}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-02","retired":[]}','2026-04-01 00:00:00.000000',NULL,0,0,0,0);
INSERT INTO "cronfan_jobs" VALUES('invoices:on_finish','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":null,"result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":null}',0,1,NULL,NULL,NULL,0,0,0,0);
INSERT INTO "cronfan_jobs" VALUES('offers','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":"quotes","result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead"}',0,1,NULL,NULL,NULL,0,1,0,0);
INSERT INTO "cronfan_jobs" VALUES('quotes','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":null,"result":true,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead"}',0,1,NULL,NULL,NULL,1,1,1,0);
INSERT INTO "cronfan_jobs" VALUES('statements','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":"invoices","after_all":[],"each":null,"result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,NULL,NULL,NULL,0,0,0,0);
INSERT INTO "cronfan_jobs" VALUES('sync','{"timetable":{"schedule":"30 * * * *","timezone":"UTC","covers":null,"start":"2026-03-01T01:00:00Z"},"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":[],"each":null,"result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-03-01T01:00:00Z","retired":[{"timetable":{"schedule":"0 * * * *","timezone":"UTC","covers":null,"start":"2026-03-01T01:00:00Z"},"until":"2026-03-01T02:05:00Z"}]}','2026-03-01 02:00:00.000000',NULL,0,0,0,0);
INSERT INTO "cronfan_jobs" VALUES('totals','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"after_all":["quotes","offers"],"each":null,"result":false,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":2592000.0,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead"}',0,1,NULL,NULL,NULL,0,1,1,0);
CREATE TABLE cronfan_leader (
	id INTEGER NOT NULL,
	term BIGINT NOT NULL,
	holder BIGINT,
	name TEXT,
	elected_at DATETIME,
	expires_at DATETIME, format_2_term BIGINT, jobs_defined_at DATETIME,
	PRIMARY KEY (id)
);
INSERT INTO "cronfan_leader" VALUES(1,2,2392867287806105651,'harness','2026-03-01 02:05:00.000000','2026-03-01 02:05:00.000000',2,NULL);
CREATE TABLE cronfan_limits (
	name VARCHAR(130) NOT NULL,
	rate_at DATETIME,
	marks TEXT,
	PRIMARY KEY (name)
);
INSERT INTO "cronfan_limits" VALUES('job:invoices','2026-03-01 01:10:00.060000',NULL);
CREATE TABLE cronfan_links (
	parent VARCHAR(120) NOT NULL,
	follower VARCHAR(120) NOT NULL,
	kind VARCHAR(12) NOT NULL,
	created_at DATETIME NOT NULL,
	checked_until DATETIME NOT NULL,
	PRIMARY KEY (parent, follower)
);
INSERT INTO "cronfan_links" VALUES('invoices','statements','after','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001');
INSERT INTO "cronfan_links" VALUES('offers','totals','after','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001');
INSERT INTO "cronfan_links" VALUES('quotes','offers','result','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001');
INSERT INTO "cronfan_links" VALUES('quotes','totals','after','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001');
CREATE TABLE cronfan_new_inputs (
	item_id BIGINT NOT NULL,
	job VARCHAR(120) NOT NULL,
	run_id BIGINT NOT NULL,
	state VARCHAR(12) NOT NULL,
	payload TEXT,
	redo_followers TEXT,
	since DATETIME NOT NULL,
	PRIMARY KEY (item_id)
);
CREATE TABLE cronfan_outbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	item_id BIGINT NOT NULL,
	due_at DATETIME NOT NULL,
	job VARCHAR(120) NOT NULL,
	lane VARCHAR(12) NOT NULL
);
INSERT INTO "cronfan_outbox" VALUES(6,4,'2026-03-01 01:10:00.000000','invoices','dead');
INSERT INTO "cronfan_outbox" VALUES(7,6,'2026-03-01 01:10:00.000000','app:on_dead','work');
INSERT INTO "cronfan_outbox" VALUES(8,7,'2026-03-01 01:10:00.000000','offers','work');
INSERT INTO "cronfan_outbox" VALUES(9,8,'2026-03-01 01:10:00.020001','invoices:on_finish','work');
INSERT INTO "cronfan_outbox" VALUES(11,9,'2026-03-01 02:10:00.040001','invoices','work');
INSERT INTO "cronfan_outbox" VALUES(12,10,'2026-03-01 03:10:05.000000','export','work');
CREATE TABLE cronfan_progress (
	item_id BIGINT NOT NULL,
	token BIGINT,
	report TEXT,
	reported_at DATETIME,
	PRIMARY KEY (item_id)
);
CREATE TABLE cronfan_repairs (
	id BIGINT NOT NULL,
	job VARCHAR(120) NOT NULL,
	run_id BIGINT,
	"deferred" BOOLEAN DEFAULT 0 NOT NULL,
	request TEXT NOT NULL,
	progress TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE cronfan_runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	period VARCHAR(255) NOT NULL,
	kind VARCHAR(12) NOT NULL,
	timezone VARCHAR(64) NOT NULL,
	period_start DATETIME NOT NULL,
	period_end DATETIME NOT NULL,
	scheduled_at DATETIME NOT NULL,
	state VARCHAR(12) NOT NULL,
	phase VARCHAR(12) NOT NULL,
	fanned_out BOOLEAN DEFAULT 0 NOT NULL,
	reopened BOOLEAN DEFAULT 0 NOT NULL,
	cancelling BOOLEAN DEFAULT 0 NOT NULL,
	scan_cursor TEXT,
	scan_token BIGINT,
	scan_due_at DATETIME,
	scan_failures INTEGER DEFAULT 0 NOT NULL,
	scan_starts INTEGER DEFAULT 0 NOT NULL,
	error TEXT,
	counts TEXT,
	trace TEXT,
	created_at DATETIME NOT NULL,
	started_at DATETIME,
	finished_at DATETIME, parent_run_id BIGINT, revision INTEGER DEFAULT 0 NOT NULL, scan_moved_at DATETIME, traceback TEXT, stale_since DATETIME, dismissed_at DATETIME, prune_at DATETIME, pruned_at DATETIME,
	CONSTRAINT cronfan_runs_state CHECK (state IN ('pending', 'fanning_out', 'running', 'succeeded', 'failed', 'cancelled'))
);
INSERT INTO "cronfan_runs" VALUES(1,'quotes','spring','label','UTC','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','succeeded','settled',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_runs" VALUES(2,'invoices','2026-01','unit','Europe/Prague','2025-12-31 23:00:00.000000','2026-01-31 23:00:00.000000','2026-02-01 01:00:00.000000','failed','settled',1,0,0,'4711',NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 1, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_runs" VALUES(3,'invoices','2026-02','unit','Europe/Prague','2026-01-31 23:00:00.000000','2026-02-28 23:00:00.000000','2026-03-01 01:00:00.000000','fanning_out','open',0,0,0,'["tuple", [["datetime", "2026-01-01 00:00:00+00:00"], ["dict", [["tuple", ["page", ["uuid", "00000000-0000-0000-0000-000000000007"]]]]]]]',NULL,'2026-03-01 02:10:00.020001',1,0,'ConnectionError: no second page',NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001',NULL,NULL,0,'2026-03-01 01:10:00.020001','Traceback (most recent call last):
ConnectionError: no second page
',NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_runs" VALUES(4,'expire','2026-03-01T01:00:00Z','time','UTC','2026-03-01 00:00:00.000000','2026-03-01 01:00:00.000000','2026-03-01 01:00:00.000000','succeeded','settled',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_runs" VALUES(5,'sync','2026-03-01T01:00:00Z','time','UTC','2026-03-01 00:00:00.000000','2026-03-01 01:00:00.000000','2026-03-01 01:00:00.000000','succeeded','settled',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_runs" VALUES(6,'offers','spring','label','UTC','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','running','open',1,0,0,NULL,NULL,NULL,0,0,NULL,NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,1,0,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE cronfan_schedules (
	job VARCHAR(120) NOT NULL,
	name VARCHAR(255) NOT NULL,
	timetable TEXT NOT NULL,
	catch_up VARCHAR(12) NOT NULL,
	payload TEXT NOT NULL,
	changed_at DATETIME NOT NULL,
	planned_timetable TEXT NOT NULL,
	plan_cursor TEXT NOT NULL,
	next_at DATETIME NOT NULL,
	PRIMARY KEY (job, name)
);
CREATE TABLE cronfan_skips (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	first_period VARCHAR(255) NOT NULL,
	last_period VARCHAR(255) NOT NULL,
	first_at DATETIME NOT NULL,
	last_at DATETIME NOT NULL,
	periods BIGINT NOT NULL,
	reason VARCHAR(24) NOT NULL
, timetable TEXT, schedule VARCHAR(255));
INSERT INTO "cronfan_skips" VALUES(1,'expire','2026-02-28T00:00:00Z','2026-03-01T00:00:00Z','2026-02-28 00:00:00.000000','2026-03-01 00:00:00.000000',25,'catch_up','{"schedule":3600,"timezone":"UTC","covers":null,"start":"2026-02-28T00:00:00Z"}',NULL);
CREATE TABLE cronfan_spent (
	nonce VARCHAR(32) NOT NULL,
	at DATETIME NOT NULL,
	answer TEXT,
	PRIMARY KEY (nonce)
);
CREATE TABLE cronfan_tallies (
	job VARCHAR(120) NOT NULL,
	slot INTEGER NOT NULL,
	minute INTEGER DEFAULT 0 NOT NULL,
	done INTEGER DEFAULT 0 NOT NULL,
	failed INTEGER DEFAULT 0 NOT NULL,
	PRIMARY KEY (job, slot)
);
INSERT INTO "cronfan_tallies" VALUES('expire',70,29538790,1,0);
INSERT INTO "cronfan_tallies" VALUES('invoices',70,29538790,1,2);
INSERT INTO "cronfan_tallies" VALUES('quotes',70,29538790,1,0);
INSERT INTO "cronfan_tallies" VALUES('sync',70,29538790,1,0);
CREATE TABLE cronfan_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT cronfan_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "cronfan_version" VALUES('0002');
CREATE TABLE cronfan_workers (
	id BIGINT NOT NULL,
	name TEXT NOT NULL,
	jobs TEXT NOT NULL,
	threads INTEGER NOT NULL,
	alone BOOLEAN DEFAULT 0 NOT NULL,
	transport VARCHAR(12) NOT NULL,
	lease_seconds DOUBLE NOT NULL,
	started_at DATETIME NOT NULL,
	heartbeat_at DATETIME NOT NULL, format INTEGER DEFAULT 1 NOT NULL,
	PRIMARY KEY (id)
);
CREATE INDEX cronfan_runs_by_phase ON cronfan_runs (phase, job, finished_at);
CREATE UNIQUE INDEX cronfan_runs_period ON cronfan_runs (job, period);
CREATE INDEX cronfan_runs_by_state ON cronfan_runs (job, state, finished_at);
CREATE INDEX cronfan_runs_by_time ON cronfan_runs (job, scheduled_at, id);
CREATE UNIQUE INDEX cronfan_items_key ON cronfan_items (job, "key", run_id);
CREATE INDEX cronfan_items_by_state ON cronfan_items (job, state, run_id, id);
CREATE INDEX cronfan_outbox_due ON cronfan_outbox (job, lane, due_at, id);
CREATE INDEX cronfan_attempts_by_item ON cronfan_attempts (item_id, id);
CREATE INDEX cronfan_skips_by_time ON cronfan_skips (job, last_at);
CREATE INDEX cronfan_runs_stale ON cronfan_runs (stale_since);
CREATE INDEX cronfan_group_items_in_line ON cronfan_group_items (job, item_group, admitted, due_at, item_id);
CREATE INDEX cronfan_group_checks_due ON cronfan_group_checks (job, due_at, id);
CREATE INDEX cronfan_changes_in_order ON cronfan_changes (job, id);
CREATE INDEX cronfan_changes_by_key ON cronfan_changes (job, item_key);
CREATE INDEX cronfan_schedules_due ON cronfan_schedules (job, next_at);
CREATE INDEX cronfan_audit_by_job ON cronfan_audit (job, id);
CREATE INDEX cronfan_new_inputs_by_state ON cronfan_new_inputs (state, job, run_id);
CREATE INDEX cronfan_inbox_in_order ON cronfan_inbox (rejected, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('cronfan_audit',4);
INSERT INTO "sqlite_sequence" VALUES('cronfan_runs',6);
INSERT INTO "sqlite_sequence" VALUES('cronfan_skips',1);
INSERT INTO "sqlite_sequence" VALUES('cronfan_items',10);
INSERT INTO "sqlite_sequence" VALUES('cronfan_outbox',12);
INSERT INTO "sqlite_sequence" VALUES('cronfan_attempts',2);
COMMIT;
