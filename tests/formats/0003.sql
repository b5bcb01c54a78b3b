-- A SQLite database in format 3, with the jobs of shop.py cut short at 2026-03-01 02:05 UTC. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE cronfan_alert_messages (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	service VARCHAR(40) NOT NULL,
	incident VARCHAR(150) NOT NULL,
	report TEXT NOT NULL,
	created_at DATETIME NOT NULL,
	due_at DATETIME NOT NULL,
	failures INTEGER DEFAULT 0 NOT NULL,
	last_error TEXT
);
CREATE TABLE cronfan_alerts (
	incident VARCHAR(150) NOT NULL,
	seen_at DATETIME,
	told_at DATETIME,
	gone_at DATETIME,
	report TEXT,
	PRIMARY KEY (incident)
);
CREATE TABLE cronfan_aliases (
	name VARCHAR(120) NOT NULL,
	job VARCHAR(120) NOT NULL,
	in_use BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (name)
);
CREATE TABLE cronfan_approvals (
	run_id BIGINT NOT NULL,
	job VARCHAR(120) NOT NULL,
	subject VARCHAR(12) NOT NULL,
	reason TEXT NOT NULL,
	since DATETIME NOT NULL,
	answer VARCHAR(12),
	PRIMARY KEY (run_id, subject)
);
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
INSERT INTO "cronfan_attempts" VALUES(1,4,1,'rejected','shop-1:4711','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1.19619999168207868933e-04,'Reject: no address','Traceback (most recent call last):
cronfan.errors.Reject: no address
',NULL,NULL);
INSERT INTO "cronfan_attempts" VALUES(2,9,1,'failed','shop-1:4711','2026-03-01 01:10:00.040001','2026-03-01 01:10:00.040001',1.23589999930118210613e-04,'TimeoutError: no answer','Traceback (most recent call last):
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
CREATE TABLE cronfan_budgets (
	run_id BIGINT NOT NULL,
	passed_before INTEGER DEFAULT 0 NOT NULL,
	spare INTEGER DEFAULT 0 NOT NULL,
	counted_at DATETIME,
	resend_after BIGINT,
	PRIMARY KEY (run_id)
);
CREATE TABLE "cronfan_call_durations" (
	job VARCHAR(120) NOT NULL,
	up_to_ms BIGINT NOT NULL,
	calls BIGINT NOT NULL,
	seconds DOUBLE NOT NULL, longest DOUBLE DEFAULT 0 NOT NULL,
	PRIMARY KEY (job, up_to_ms)
);
INSERT INTO "cronfan_call_durations" VALUES('expire',1,1,0.000124131000120542,0.000124131000120542);
INSERT INTO "cronfan_call_durations" VALUES('invoices',1,3,3.82850997993955388665e-04,1.39640998895629309117e-04);
INSERT INTO "cronfan_call_durations" VALUES('quotes',1,1,0.000217890001295018,0.000217890001295018);
INSERT INTO "cronfan_call_durations" VALUES('sync',1,1,9.15960008569527417421e-05,9.15960008569527417421e-05);
CREATE TABLE cronfan_changes (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	item_key VARCHAR(255) NOT NULL,
	item_group VARCHAR(255),
	payload TEXT NOT NULL,
	trace TEXT,
	created_at DATETIME NOT NULL,
	due_at DATETIME NOT NULL
, revision BIGINT, cancelled BOOLEAN DEFAULT 0 NOT NULL, inbox_id BIGINT);
CREATE TABLE cronfan_checkpoints (
	item_id BIGINT NOT NULL,
	generation INTEGER NOT NULL,
	name VARCHAR(255) NOT NULL,
	number INTEGER DEFAULT 0 NOT NULL,
	kind VARCHAR(12) NOT NULL,
	began_at DATETIME NOT NULL,
	value TEXT,
	deadline DATETIME,
	ended_at DATETIME,
	enqueued TEXT,
	private TEXT,
	signal_name VARCHAR(255),
	sent_at DATETIME,
	awaits VARCHAR(255),
	PRIMARY KEY (item_id, generation, name)
);
CREATE TABLE cronfan_failures (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	run_id BIGINT NOT NULL,
	item_id BIGINT NOT NULL,
	judged BOOLEAN DEFAULT 0 NOT NULL
);
CREATE TABLE cronfan_folded_runs (
	job VARCHAR(120) NOT NULL,
	period_end DATETIME NOT NULL,
	period_start DATETIME NOT NULL,
	first_period VARCHAR(255) NOT NULL,
	last_period VARCHAR(255) NOT NULL,
	last_at DATETIME NOT NULL,
	runs BIGINT NOT NULL,
	done BIGINT NOT NULL,
	cancelled BIGINT NOT NULL,
	skipped BIGINT NOT NULL,
	PRIMARY KEY (job, period_end)
);
CREATE TABLE cronfan_gathers (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	item_id BIGINT NOT NULL,
	generation INTEGER NOT NULL,
	name VARCHAR(255) NOT NULL,
	job VARCHAR(120) NOT NULL,
	key_prefix VARCHAR(64) NOT NULL,
	ancestors TEXT NOT NULL,
	created_at DATETIME NOT NULL,
	period VARCHAR(255),
	own_period TEXT,
	cancelled_at DATETIME,
	prune_at DATETIME,
	changed BOOLEAN DEFAULT 0 NOT NULL,
	stopping BOOLEAN DEFAULT 0 NOT NULL
);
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
CREATE TABLE cronfan_handovers (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	item_id BIGINT NOT NULL,
	until_done BOOLEAN DEFAULT 0 NOT NULL
);
CREATE TABLE "cronfan_heartbeats" (
	id BIGINT NOT NULL,
	name TEXT NOT NULL,
	jobs TEXT NOT NULL,
	threads INTEGER NOT NULL,
	alone BOOLEAN DEFAULT 0 NOT NULL,
	transport VARCHAR(12) NOT NULL,
	lease_seconds DOUBLE NOT NULL,
	started_at DATETIME NOT NULL,
	heartbeat_at DATETIME NOT NULL, revisions TEXT,
	PRIMARY KEY (id)
);
CREATE TABLE cronfan_holds (
	scope VARCHAR(130) NOT NULL,
	held BOOLEAN DEFAULT 0 NOT NULL,
	provider TEXT,
	PRIMARY KEY (scope)
);
CREATE TABLE cronfan_inbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	item_key TEXT,
	payload TEXT,
	item_group TEXT,
	run_at DATETIME,
	again BOOLEAN,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	rejected BOOLEAN DEFAULT 0 NOT NULL,
	reason TEXT
, cancelled BOOLEAN DEFAULT 0 NOT NULL, on_conflict TEXT, trace TEXT, revision BIGINT, waits_for VARCHAR(120), behind BIGINT, signal TEXT, job TEXT);
CREATE TABLE cronfan_installation (
	id INTEGER NOT NULL,
	key_prefix VARCHAR(64) NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "cronfan_installation" VALUES(1,'cronfan');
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
	trace TEXT, generation INTEGER DEFAULT 0 NOT NULL, stopping BOOLEAN DEFAULT 0 NOT NULL, no_input BOOLEAN DEFAULT 0 NOT NULL, result TEXT, redo_followers TEXT, item_group VARCHAR(255), own_period TEXT, again_from INTEGER, noted_recoveries INTEGER, cause VARCHAR(12), revision BIGINT,
	CONSTRAINT cronfan_items_state CHECK (state IN ('queued', 'running', 'done', 'dead', 'cancelled'))
);
INSERT INTO "cronfan_items" VALUES(1,2,NULL,4881318204643324298,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'sync','done','2026-03-01T01:00:00Z','null',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3430488406518560559);
INSERT INTO "cronfan_items" VALUES(2,3,NULL,4881318204643324298,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'expire','done','2026-03-01T01:00:00Z','null',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3430488406518560559);
INSERT INTO "cronfan_items" VALUES(3,1,NULL,4881318204643324298,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'quotes','done','spring','null',NULL,NULL,0,0,0,'{"cents":1250}',NULL,NULL,NULL,NULL,NULL,NULL,4358339339532777852);
INSERT INTO "cronfan_items" VALUES(4,4,NULL,4881318204643324298,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'invoices','dead','josé','{"plan":"équipe"}','Reject: no address',NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'b06a2a4b7503',8920631048497485338);
INSERT INTO "cronfan_items" VALUES(5,4,NULL,4881318204643324298,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001',1,0,0,0,'invoices','done','4711','{"plan":"solo"}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,8920631048497485338);
INSERT INTO "cronfan_items" VALUES(6,0,NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,NULL,NULL,0,0,0,0,'app:on_dead','queued','5843003cb3624ceda5285c9f75e8a986','{"subject":{"id":4,"job":"invoices","period":"2026-01","key":"josé","payload":{"plan":"équipe"},"attempts":1,"last_error":"Reject: no address","finished_at":"2026-03-01T01:10:00Z","state":"dead"},"period":{"key":"2026-01","start":"2026-01-01T00:00:00+01:00","end":"2026-02-01T00:00:00+01:00","scheduled_at":"2026-02-01T02:00:00+01:00"},"timezone":"Europe/Prague"}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(7,6,NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,NULL,NULL,0,0,0,0,'offers','queued','spring','{"cents":1250}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,8390714116953916832);
INSERT INTO "cronfan_items" VALUES(8,0,NULL,NULL,'2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001',NULL,NULL,NULL,0,0,0,0,'invoices:on_finish','queued','593eb0b94a5247779f5d57b6211a3537','{"subject":{"job":"invoices","period":"2026-01","state":"failed","counts":{"queued":0,"running":0,"done":1,"dead":1,"cancelled":0},"error":null,"started_at":"2026-03-01T01:10:00Z","finished_at":"2026-03-01T01:10:00.020001Z"},"period":{"key":"2026-01","start":"2026-01-01T00:00:00+01:00","end":"2026-02-01T00:00:00+01:00","scheduled_at":"2026-02-01T02:00:00+01:00"},"timezone":"Europe/Prague"}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "cronfan_items" VALUES(9,5,NULL,4881318204643324298,'2026-03-01 01:10:00.020001','2026-03-01 02:10:00.040001','2026-03-01 01:10:00.040001','2026-03-01 01:10:00.040001',NULL,1,0,0,0,'invoices','queued','josé','{"plan":"équipe"}','TimeoutError: no answer',NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'321439d474a6',8920631048497485338);
INSERT INTO "cronfan_items" VALUES(10,0,NULL,NULL,'2026-03-01 01:10:05.000000','2026-03-01 03:10:05.000000',NULL,NULL,NULL,0,0,0,0,'export','queued','order-7','{"order":7}',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,7221430654165107347);
CREATE TABLE cronfan_jobs (
	name VARCHAR(120) NOT NULL,
	definition TEXT NOT NULL,
	orphaned BOOLEAN DEFAULT 0 NOT NULL,
	paused BOOLEAN DEFAULT 0 NOT NULL,
	plan_cursor TEXT,
	next_at DATETIME,
	revision BIGINT, wiring BIGINT DEFAULT 0 NOT NULL, swap BIGINT,
	PRIMARY KEY (name)
);
INSERT INTO "cronfan_jobs" VALUES('app:on_dead','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":null,"failure_hook":null}',0,1,NULL,NULL,5023470974116377066,0,NULL);
INSERT INTO "cronfan_jobs" VALUES('expire','{"timetable":{"schedule":3600,"timezone":"UTC","covers":null,"start":"2026-02-28T00:00:00Z","calendar":null,"off_day":null,"not_before":null},"timezone":"UTC","catch_up":"latest","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead","failure_hook":null}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-03-01T01:00:00Z","retired":[],"covered":"2026-03-01T01:00:00Z","looks_back":true}','2026-03-01 02:00:00.000000',3430488406518560559,0,NULL);
INSERT INTO "cronfan_jobs" VALUES('export','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead","failure_hook":null}',0,0,NULL,NULL,7221430654165107347,0,NULL);
INSERT INTO "cronfan_jobs" VALUES('invoices','{"timetable":{"schedule":"0 2 1 * *","timezone":"Europe/Prague","covers":"previous_month","start":"2026-01-31T23:00:00Z","calendar":null,"off_day":null,"not_before":null},"timezone":"Europe/Prague","catch_up":"all","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":3,"delay":3600.0,"max_delay":3600.0,"jitter":0.0},"timeout":30.0,"concurrency":2,"rate":50.0,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":3600.0,"keep":34560000.0,"was":null,"has_source":true,"source_timeout":null,"finish_hook":"invoices:on_finish","dead_hook":"app:on_dead","failure_hook":null}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-02","retired":[],"covered":"2026-02-28T23:00:00Z","looks_back":true}','2026-04-01 00:00:00.000000',8920631048497485338,0,NULL);
INSERT INTO "cronfan_jobs" VALUES('invoices:on_finish','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":null,"failure_hook":null}',0,1,NULL,NULL,7514124240614758762,0,NULL);
INSERT INTO "cronfan_jobs" VALUES('offers','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":"quotes","result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead","failure_hook":null}',0,1,NULL,NULL,8390714116953916832,4998055628920853156,NULL);
INSERT INTO "cronfan_jobs" VALUES('quotes','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":null,"result":true,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead","failure_hook":null}',0,0,NULL,NULL,4358339339532777852,8049021837487870709,NULL);
INSERT INTO "cronfan_jobs" VALUES('statements','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":["invoices"],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead","failure_hook":null}',0,0,NULL,NULL,2323837186495697654,0,NULL);
INSERT INTO "cronfan_jobs" VALUES('sync','{"timetable":{"schedule":"30 * * * *","timezone":"UTC","covers":null,"start":"2026-03-01T01:00:00Z","calendar":null,"off_day":null,"not_before":null},"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":[],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead","failure_hook":null}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-03-01T01:00:00Z","retired":[{"timetable":{"schedule":"0 * * * *","timezone":"UTC","covers":null,"start":"2026-03-01T01:00:00Z","calendar":null,"off_day":null,"not_before":null},"until":"2026-03-01T02:05:00Z"}],"covered":"2026-03-01T01:00:00Z","looks_back":true}','2026-03-01 02:00:00.000000',3430488406518560559,0,NULL);
INSERT INTO "cronfan_jobs" VALUES('totals','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":["quotes","offers"],"awaits":[],"awaited_by":[],"each":null,"result":false,"canary":null,"approve":false,"stop_at":null,"tolerate":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"limit":null,"priority":0,"outage":[],"max_outage":86400.0,"per_group":null,"ordered":false,"batch":null,"batch_wait":0.0,"deadline":null,"keep":null,"was":null,"has_source":false,"source_timeout":null,"finish_hook":null,"dead_hook":"app:on_dead","failure_hook":null}',0,0,NULL,NULL,7797596398434967452,0,NULL);
CREATE TABLE "cronfan_last_calls" (
	job VARCHAR(120) NOT NULL,
	called_at DATETIME,
	failures BIGINT DEFAULT 0 NOT NULL,
	failing_since DATETIME,
	PRIMARY KEY (job)
);
INSERT INTO "cronfan_last_calls" VALUES('expire','2026-03-01 01:10:05.000000',0,NULL);
INSERT INTO "cronfan_last_calls" VALUES('invoices','2026-03-01 01:10:05.000000',0,NULL);
INSERT INTO "cronfan_last_calls" VALUES('quotes','2026-03-01 01:10:05.000000',0,NULL);
INSERT INTO "cronfan_last_calls" VALUES('sync','2026-03-01 01:10:05.000000',0,NULL);
CREATE TABLE cronfan_last_changes (
	item_id BIGINT NOT NULL,
	inbox_id BIGINT NOT NULL,
	created_at DATETIME NOT NULL,
	PRIMARY KEY (item_id)
);
CREATE TABLE "cronfan_lease" (
	id INTEGER NOT NULL,
	term BIGINT NOT NULL,
	holder BIGINT,
	name TEXT,
	elected_at DATETIME,
	expires_at DATETIME, jobs_defined_at DATETIME,
	PRIMARY KEY (id)
);
INSERT INTO "cronfan_lease" VALUES(1,2,7062619541980090738,'harness','2026-03-01 02:05:00.000000','2026-03-01 02:05:00.000000',NULL);
CREATE TABLE cronfan_limits (
	name VARCHAR(130) NOT NULL,
	rate_at DATETIME,
	marks TEXT,
	PRIMARY KEY (name)
);
INSERT INTO "cronfan_limits" VALUES('job:invoices','2026-03-01 01:10:00.060000','[]');
CREATE TABLE cronfan_links (
	parent VARCHAR(120) NOT NULL,
	follower VARCHAR(120) NOT NULL,
	kind VARCHAR(12) NOT NULL,
	created_at DATETIME NOT NULL,
	checked_until DATETIME NOT NULL, last_item_id BIGINT DEFAULT 0 NOT NULL, last_run_id BIGINT DEFAULT 0 NOT NULL,
	PRIMARY KEY (parent, follower)
);
INSERT INTO "cronfan_links" VALUES('invoices','statements','after','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001',0,0);
INSERT INTO "cronfan_links" VALUES('offers','totals','after','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001',0,0);
INSERT INTO "cronfan_links" VALUES('quotes','offers','result','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001',0,0);
INSERT INTO "cronfan_links" VALUES('quotes','totals','after','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000001',0,0);
CREATE TABLE cronfan_misfits (
	item_id BIGINT NOT NULL,
	job VARCHAR(120) NOT NULL,
	run_id BIGINT NOT NULL,
	revision BIGINT NOT NULL,
	since DATETIME NOT NULL,
	check_at DATETIME NOT NULL,
	stuck BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (item_id)
);
CREATE TABLE cronfan_new_inputs (
	item_id BIGINT NOT NULL,
	job VARCHAR(120) NOT NULL,
	run_id BIGINT NOT NULL,
	state VARCHAR(12) NOT NULL,
	payload TEXT,
	redo_followers TEXT,
	since DATETIME NOT NULL, revision BIGINT,
	PRIMARY KEY (item_id)
);
CREATE TABLE "cronfan_nonces" (
	nonce VARCHAR(32) NOT NULL,
	at DATETIME NOT NULL,
	answer TEXT,
	PRIMARY KEY (nonce)
);
CREATE TABLE cronfan_open_joins (
	job VARCHAR(120) NOT NULL,
	run_id BIGINT NOT NULL,
	PRIMARY KEY (job, run_id)
);
INSERT INTO "cronfan_open_joins" VALUES('totals',1);
CREATE TABLE cronfan_outbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	item_id BIGINT NOT NULL,
	due_at DATETIME NOT NULL,
	job VARCHAR(120) NOT NULL,
	lane VARCHAR(12) NOT NULL
, more INTEGER DEFAULT 0 NOT NULL);
INSERT INTO "cronfan_outbox" VALUES(6,4,'2026-03-01 01:10:00.000000','invoices','dead',0);
INSERT INTO "cronfan_outbox" VALUES(7,6,'2026-03-01 01:10:00.000000','app:on_dead','work',0);
INSERT INTO "cronfan_outbox" VALUES(8,7,'2026-03-01 01:10:00.000000','offers','work',0);
INSERT INTO "cronfan_outbox" VALUES(9,8,'2026-03-01 01:10:00.020001','invoices:on_finish','work',0);
INSERT INTO "cronfan_outbox" VALUES(11,9,'2026-03-01 02:10:00.040001','invoices','work',0);
INSERT INTO "cronfan_outbox" VALUES(12,10,'2026-03-01 03:10:05.000000','export','work',0);
CREATE TABLE cronfan_past_workers (
	id BIGINT NOT NULL,
	name TEXT NOT NULL,
	ended_at DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "cronfan_past_workers" VALUES(4881318204643324298,'vm:28514','2026-03-01 01:10:05.000000');
INSERT INTO "cronfan_past_workers" VALUES(4110971629049359577,'vm:28514','2026-03-01 02:05:00.000000');
CREATE TABLE cronfan_period_waits (
	run_id BIGINT NOT NULL,
	parent VARCHAR(120) NOT NULL,
	checked_at DATETIME NOT NULL,
	check_at DATETIME NOT NULL,
	fix TEXT,
	PRIMARY KEY (run_id, parent)
);
CREATE TABLE cronfan_progress (
	item_id BIGINT NOT NULL,
	token BIGINT,
	report TEXT,
	reported_at DATETIME, kill_token BIGINT,
	PRIMARY KEY (item_id)
);
CREATE TABLE cronfan_refreshes (
	item_id BIGINT NOT NULL,
	run_id BIGINT NOT NULL,
	state VARCHAR(12) NOT NULL,
	redo_followers TEXT,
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
CREATE TABLE cronfan_result_reads (
	run_id BIGINT NOT NULL,
	reader_run_id BIGINT NOT NULL,
	given BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (run_id, reader_run_id)
);
CREATE TABLE cronfan_revisions (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	fingerprint BIGINT NOT NULL,
	contract TEXT NOT NULL,
	current_at DATETIME
);
INSERT INTO "cronfan_revisions" VALUES(1,'invoices',8920631048497485338,'{"payload":{"":["object"],".*":["string"]},"result":null,"origin":null,"after":[],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(2,'invoices:on_finish',7514124240614758762,'{"payload":{"":["object"],".period":["null","object"],".period.end":["string"],".period.key":["string"],".period.scheduled_at":["string"],".period.start":["string"],".subject":["object"],".subject.counts":["object"],".subject.counts.cancelled":["integer"],".subject.counts.dead":["integer"],".subject.counts.done":["integer"],".subject.counts.queued":["integer"],".subject.counts.running":["integer"],".subject.error":["null","string"],".subject.finished_at":["string"],".subject.job":["string"],".subject.period":["string"],".subject.started_at":["null","string"],".subject.state":["string=\"cancelled\"","string=\"failed\"","string=\"fanning_out\"","string=\"pending\"","string=\"running\"","string=\"succeeded\""],".timezone":["string"]},"result":null,"origin":null,"after":[],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(3,'app:on_dead',5023470974116377066,'{"payload":{"":["object"],".period":["null","object"],".period.end":["string"],".period.key":["string"],".period.scheduled_at":["string"],".period.start":["string"],".subject":["object"],".subject.attempts":["integer"],".subject.finished_at":["string"],".subject.id":["integer"],".subject.job":["string"],".subject.key":["string"],".subject.last_error":["string"],".subject.payload":["any"],".subject.period":["null","string"],".subject.state":["string"],".timezone":["string"]},"result":null,"origin":null,"after":[],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(4,'statements',2323837186495697654,'{"payload":{},"result":null,"origin":null,"after":["invoices"],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(5,'sync',3430488406518560559,'{"payload":{},"result":null,"origin":null,"after":[],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(6,'expire',3430488406518560559,'{"payload":{},"result":null,"origin":null,"after":[],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(7,'export',7221430654165107347,'{"payload":{"":["any"]},"result":null,"origin":null,"after":[],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(8,'quotes',4358339339532777852,'{"payload":{},"result":{"":["object"],".*":["integer"]},"origin":null,"after":[],"feeds":[["quotes","offers","result"]],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(9,'offers',8390714116953916832,'{"payload":{"":["any"]},"result":null,"origin":["quotes","offers","result"],"after":[],"feeds":[],"maker":["quotes","result"],"private":null}','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_revisions" VALUES(10,'totals',7797596398434967452,'{"payload":{},"result":null,"origin":null,"after":["offers","quotes"],"feeds":[],"maker":null,"private":null}','2026-03-01 01:10:00.000000');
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
	finished_at DATETIME, parent_run_id BIGINT, revision INTEGER DEFAULT 0 NOT NULL, scan_moved_at DATETIME, traceback TEXT, stale_since DATETIME, dismissed_at DATETIME, prune_at DATETIME, pruned_at DATETIME, gate VARCHAR(12), stopped BOOLEAN DEFAULT 0 NOT NULL, tolerated BOOLEAN DEFAULT 0 NOT NULL, refreshing VARCHAR(12), idle_seconds DOUBLE DEFAULT 0 NOT NULL,
	CONSTRAINT cronfan_runs_state CHECK (state IN ('pending', 'fanning_out', 'running', 'succeeded', 'failed', 'cancelled'))
);
INSERT INTO "cronfan_runs" VALUES(1,'quotes','spring','label','UTC','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','succeeded','closed',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,0.0);
INSERT INTO "cronfan_runs" VALUES(2,'sync','2026-03-01T01:00:00Z','time','UTC','2026-03-01 00:00:00.000000','2026-03-01 01:00:00.000000','2026-03-01 01:00:00.000000','succeeded','closed',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,0.0);
INSERT INTO "cronfan_runs" VALUES(3,'expire','2026-03-01T01:00:00Z','time','UTC','2026-03-01 00:00:00.000000','2026-03-01 01:00:00.000000','2026-03-01 01:00:00.000000','succeeded','closed',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,0.0);
INSERT INTO "cronfan_runs" VALUES(4,'invoices','2026-01','unit','Europe/Prague','2025-12-31 23:00:00.000000','2026-01-31 23:00:00.000000','2026-02-01 01:00:00.000000','failed','closed',1,0,0,'4711',NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 1, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001',NULL,0,'2026-03-01 01:10:00.000000',NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,0.0);
INSERT INTO "cronfan_runs" VALUES(5,'invoices','2026-02','unit','Europe/Prague','2026-01-31 23:00:00.000000','2026-02-28 23:00:00.000000','2026-03-01 01:00:00.000000','fanning_out','open',0,0,0,'["tuple", [["datetime", "2026-01-01 00:00:00+00:00"], ["dict", [["tuple", ["page", ["uuid", "00000000-0000-0000-0000-000000000007"]]]]]]]',NULL,'2026-03-01 02:10:00.020001',1,0,'ConnectionError: no second page',NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001',NULL,NULL,0,'2026-03-01 01:10:00.020001','Traceback (most recent call last):
ConnectionError: no second page
',NULL,NULL,NULL,NULL,NULL,0,0,NULL,0.0);
INSERT INTO "cronfan_runs" VALUES(6,'offers','spring','label','UTC','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','running','open',1,0,0,NULL,NULL,NULL,0,0,NULL,NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,0.0);
CREATE TABLE cronfan_schedules (
	job VARCHAR(120) NOT NULL,
	name VARCHAR(255) NOT NULL,
	timetable TEXT NOT NULL,
	catch_up VARCHAR(12) NOT NULL,
	payload TEXT NOT NULL,
	plan_cursor TEXT NOT NULL,
	next_at DATETIME NOT NULL, revision BIGINT,
	PRIMARY KEY (job, name)
);
CREATE TABLE cronfan_signals (
	name VARCHAR(255) NOT NULL,
	payload TEXT NOT NULL,
	sent_at DATETIME NOT NULL,
	mark BIGINT NOT NULL,
	delivered BOOLEAN DEFAULT 0 NOT NULL,
	private TEXT,
	PRIMARY KEY (name)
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
, timetable TEXT, schedule VARCHAR(255), period_start DATETIME, period_end DATETIME);
INSERT INTO "cronfan_skips" VALUES(1,'expire','2026-02-28T00:00:00Z','2026-03-01T00:00:00Z','2026-02-28 00:00:00.000000','2026-03-01 00:00:00.000000',25,'catch_up','{"schedule":3600,"timezone":"UTC","covers":null,"start":"2026-02-28T00:00:00Z","calendar":null,"off_day":null,"not_before":null}',NULL,'2026-02-27 23:00:00.000000','2026-03-01 00:00:00.000000');
CREATE TABLE cronfan_snoozes (
	item_id BIGINT NOT NULL,
	job VARCHAR(120) NOT NULL,
	since DATETIME NOT NULL,
	repeated BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (item_id)
);
CREATE TABLE "cronfan_throughput" (
	job VARCHAR(120) NOT NULL,
	slot INTEGER NOT NULL,
	minute INTEGER DEFAULT 0 NOT NULL,
	done INTEGER DEFAULT 0 NOT NULL,
	failed INTEGER DEFAULT 0 NOT NULL,
	PRIMARY KEY (job, slot)
);
INSERT INTO "cronfan_throughput" VALUES('expire',70,29538790,1,0);
INSERT INTO "cronfan_throughput" VALUES('invoices',70,29538790,1,2);
INSERT INTO "cronfan_throughput" VALUES('quotes',70,29538790,1,0);
INSERT INTO "cronfan_throughput" VALUES('sync',70,29538790,1,0);
CREATE TABLE cronfan_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT cronfan_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "cronfan_version" VALUES('#3');
CREATE TABLE cronfan_waits (
	item_id BIGINT NOT NULL,
	kind VARCHAR(12) NOT NULL,
	subject VARCHAR(255) NOT NULL,
	until DATETIME NOT NULL,
	run_id BIGINT,
	gather_id BIGINT,
	PRIMARY KEY (item_id)
);
CREATE INDEX cronfan_runs_by_time ON cronfan_runs (job, scheduled_at, id);
CREATE INDEX cronfan_runs_by_state ON cronfan_runs (job, state, finished_at);
CREATE UNIQUE INDEX cronfan_runs_period ON cronfan_runs (job, period);
CREATE INDEX cronfan_runs_by_phase ON cronfan_runs (phase, job, finished_at);
CREATE INDEX cronfan_items_by_state ON cronfan_items (job, state, run_id, id);
CREATE UNIQUE INDEX cronfan_items_key ON cronfan_items (job, "key", run_id);
CREATE INDEX cronfan_outbox_due ON cronfan_outbox (job, lane, due_at, id);
CREATE INDEX cronfan_attempts_by_item ON cronfan_attempts (item_id, id);
CREATE INDEX cronfan_runs_stale ON cronfan_runs (stale_since);
CREATE INDEX cronfan_group_items_in_line ON cronfan_group_items (job, item_group, admitted, due_at, item_id);
CREATE INDEX cronfan_group_checks_due ON cronfan_group_checks (job, due_at, id);
CREATE INDEX cronfan_changes_in_order ON cronfan_changes (job, id);
CREATE INDEX cronfan_changes_by_key ON cronfan_changes (job, item_key);
CREATE INDEX cronfan_schedules_due ON cronfan_schedules (job, next_at);
CREATE INDEX cronfan_audit_by_job ON cronfan_audit (job, id);
CREATE INDEX cronfan_new_inputs_by_state ON cronfan_new_inputs (state, job, run_id);
CREATE INDEX cronfan_inbox_in_order ON cronfan_inbox (rejected, id);
CREATE INDEX cronfan_failures_by_run ON cronfan_failures (judged, run_id);
CREATE INDEX cronfan_budgets_to_resend ON cronfan_budgets (resend_after);
CREATE INDEX cronfan_revisions_by_job ON cronfan_revisions (job, fingerprint);
CREATE INDEX cronfan_misfits_by_revision ON cronfan_misfits (job, revision, check_at);
CREATE INDEX cronfan_refreshes_by_run ON cronfan_refreshes (run_id);
CREATE INDEX cronfan_snoozes_oldest ON cronfan_snoozes (job, repeated, since);
CREATE INDEX cronfan_result_reads_by_reader ON cronfan_result_reads (reader_run_id);
CREATE INDEX cronfan_items_by_group ON cronfan_items (item_group, run_id, id) WHERE item_group IS NOT NULL;
CREATE INDEX cronfan_inbox_waiting ON cronfan_inbox (waits_for);
CREATE INDEX cronfan_runs_by_end ON cronfan_runs (job, period_end);
CREATE INDEX cronfan_skips_by_end ON cronfan_skips (job, period_end);
CREATE INDEX cronfan_runs_by_parent ON cronfan_runs (parent_run_id);
CREATE INDEX cronfan_checkpoints_awaiting ON cronfan_checkpoints (awaits);
CREATE INDEX cronfan_waits_by_run ON cronfan_waits (run_id);
CREATE INDEX cronfan_waits_by_gather ON cronfan_waits (gather_id);
CREATE INDEX cronfan_signals_by_age ON cronfan_signals (delivered, sent_at);
CREATE INDEX cronfan_gathers_by_period ON cronfan_gathers (period);
CREATE INDEX cronfan_gathers_changed ON cronfan_gathers (changed);
CREATE UNIQUE INDEX cronfan_gathers_by_parent ON cronfan_gathers (item_id, generation, name);
CREATE INDEX cronfan_gathers_to_prune ON cronfan_gathers (prune_at);
CREATE INDEX cronfan_past_workers_by_end ON cronfan_past_workers (ended_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('cronfan_revisions',10);
INSERT INTO "sqlite_sequence" VALUES('cronfan_audit',4);
INSERT INTO "sqlite_sequence" VALUES('cronfan_runs',6);
INSERT INTO "sqlite_sequence" VALUES('cronfan_skips',1);
INSERT INTO "sqlite_sequence" VALUES('cronfan_items',10);
INSERT INTO "sqlite_sequence" VALUES('cronfan_outbox',12);
INSERT INTO "sqlite_sequence" VALUES('cronfan_attempts',2);
COMMIT;
