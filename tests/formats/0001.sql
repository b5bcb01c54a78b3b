-- A SQLite database at revision 0001, with the jobs of shop.py cut short at 2026-03-01 02:05 UTC. Never edit it.
BEGIN TRANSACTION;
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
INSERT INTO "cronfan_attempts" VALUES(1,3,1,'rejected','shop-1:4711','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',0.25,'Reject: no address','Traceback (most recent call last):
Reject: no address',NULL,NULL);
INSERT INTO "cronfan_attempts" VALUES(2,7,1,'failed','shop-1:4711','2026-03-01 01:10:00.040001','2026-03-01 01:10:00.040001',0.25,'TimeoutError: no answer','Traceback (most recent call last):
TimeoutError: no answer',NULL,NULL);
CREATE TABLE cronfan_durations (
	job VARCHAR(120) NOT NULL,
	up_to_ms BIGINT NOT NULL,
	calls BIGINT NOT NULL,
	seconds DOUBLE NOT NULL,
	PRIMARY KEY (job, up_to_ms)
);
INSERT INTO "cronfan_durations" VALUES('expire',1,1,0.001);
INSERT INTO "cronfan_durations" VALUES('invoices',1,3,0.003);
INSERT INTO "cronfan_durations" VALUES('sync',1,1,0.001);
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
	trace TEXT,
	CONSTRAINT cronfan_items_state CHECK (state IN ('queued', 'running', 'done', 'dead', 'cancelled'))
);
INSERT INTO "cronfan_items" VALUES(1,3,NULL,1826614982495556760,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'expire','done','2026-03-01T01:00:00Z','null',NULL,NULL);
INSERT INTO "cronfan_items" VALUES(2,4,NULL,1826614982495556760,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'sync','done','2026-03-01T01:00:00Z','null',NULL,NULL);
INSERT INTO "cronfan_items" VALUES(3,1,NULL,1826614982495556760,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',1,0,0,0,'invoices','dead','josé','{"plan":"équipe"}','Reject: no address',NULL);
INSERT INTO "cronfan_items" VALUES(4,1,NULL,1826614982495556760,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001',1,0,0,0,'invoices','done','4711','{"plan":"solo"}',NULL,NULL);
INSERT INTO "cronfan_items" VALUES(5,0,NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000',NULL,NULL,NULL,0,0,0,0,'app:on_dead','queued','e187b89c8e6f4147950c835a09c4d8ce','{"subject":{"id":3,"job":"invoices","period":"2026-01","key":"josé","payload":{"plan":"équipe"},"attempts":1,"last_error":"Reject: no address","finished_at":"2026-03-01T01:10:00Z","state":"dead"},"period":{"key":"2026-01","start":"2026-01-01T00:00:00+01:00","end":"2026-02-01T00:00:00+01:00","scheduled_at":"2026-02-01T02:00:00+01:00"},"timezone":"Europe/Prague"}',NULL,NULL);
INSERT INTO "cronfan_items" VALUES(6,0,NULL,NULL,'2026-03-01 01:10:00.020001','2026-03-01 01:10:00.020001',NULL,NULL,NULL,0,0,0,0,'invoices:on_finish','queued','b8c25fa299b84f07b0e6271d1acef3fe','{"subject":{"job":"invoices","period":"2026-01","state":"failed","counts":{"queued":0,"running":0,"done":1,"dead":1,"cancelled":0},"error":null,"started_at":"2026-03-01T01:10:00Z","finished_at":"2026-03-01T01:10:00.020001Z"},"period":{"key":"2026-01","start":"2026-01-01T00:00:00+01:00","end":"2026-02-01T00:00:00+01:00","scheduled_at":"2026-02-01T02:00:00+01:00"},"timezone":"Europe/Prague"}',NULL,NULL);
INSERT INTO "cronfan_items" VALUES(7,2,NULL,1826614982495556760,'2026-03-01 01:10:00.020001','2026-03-01 02:10:00.040001','2026-03-01 01:10:00.040001','2026-03-01 01:10:00.040001',NULL,1,0,0,0,'invoices','queued','josé','{"plan":"équipe"}','TimeoutError: no answer',NULL);
INSERT INTO "cronfan_items" VALUES(8,0,NULL,NULL,'2026-03-01 01:10:05.000000','2026-03-01 03:10:05.000000',NULL,NULL,NULL,0,0,0,0,'export','queued','order-7','{"order":7}',NULL,NULL);
CREATE TABLE cronfan_jobs (
	name VARCHAR(120) NOT NULL,
	definition TEXT NOT NULL,
	orphaned BOOLEAN DEFAULT 0 NOT NULL,
	paused BOOLEAN DEFAULT 0 NOT NULL,
	plan_cursor TEXT,
	next_at DATETIME,
	rate_at DATETIME,
	PRIMARY KEY (name)
);
INSERT INTO "cronfan_jobs" VALUES('app:on_dead','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"deadline":null,"keep":2592000.0,"has_source":false,"finish_hook":null,"dead_hook":null}',0,1,NULL,NULL,NULL);
INSERT INTO "cronfan_jobs" VALUES('expire','{"timetable":{"schedule":3600,"timezone":"UTC","covers":null,"start":"2026-02-28T00:00:00Z"},"timezone":"UTC","catch_up":"latest","catch_up_window":null,"grace":60.0,"after":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"deadline":null,"keep":2592000.0,"has_source":false,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-03-01T01:00:00Z","retired":[]}','2026-03-01 02:00:00.000000',NULL);
INSERT INTO "cronfan_jobs" VALUES('export','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"deadline":null,"keep":2592000.0,"has_source":false,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,NULL,NULL,NULL);
INSERT INTO "cronfan_jobs" VALUES('invoices','{"timetable":{"schedule":"0 2 1 * *","timezone":"Europe/Prague","covers":"previous_month","start":"2026-01-31T23:00:00Z"},"timezone":"Europe/Prague","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"overlap":"queue","retry":{"attempts":3,"delay":3600.0,"max_delay":3600.0,"jitter":0.0},"timeout":30.0,"concurrency":2,"rate":50.0,"deadline":3600.0,"keep":34560000.0,"has_source":true,"finish_hook":"invoices:on_finish","dead_hook":"app:on_dead"}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-02","retired":[]}','2026-04-01 00:00:00.000000','2026-03-01 01:10:00.060000');
INSERT INTO "cronfan_jobs" VALUES('invoices:on_finish','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"deadline":null,"keep":2592000.0,"has_source":false,"finish_hook":null,"dead_hook":null}',0,1,NULL,NULL,NULL);
INSERT INTO "cronfan_jobs" VALUES('statements','{"timetable":null,"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":"invoices","overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"deadline":null,"keep":2592000.0,"has_source":false,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,NULL,NULL,NULL);
INSERT INTO "cronfan_jobs" VALUES('sync','{"timetable":{"schedule":"30 * * * *","timezone":"UTC","covers":null,"start":"2026-03-01T01:00:00Z"},"timezone":"UTC","catch_up":"all","catch_up_window":null,"grace":60.0,"after":null,"overlap":"queue","retry":{"attempts":8,"delay":2.0,"max_delay":3600.0,"jitter":0.2},"timeout":null,"concurrency":null,"rate":null,"deadline":null,"keep":2592000.0,"has_source":false,"finish_hook":null,"dead_hook":"app:on_dead"}',0,0,'{"at":"2026-03-01T01:00:00Z","key":"2026-03-01T01:00:00Z","retired":[{"timetable":{"schedule":"0 * * * *","timezone":"UTC","covers":null,"start":"2026-03-01T01:00:00Z"},"until":"2026-03-01T02:05:00Z"}]}','2026-03-01 02:00:00.000000',NULL);
CREATE TABLE cronfan_leader (
	id INTEGER NOT NULL,
	term BIGINT NOT NULL,
	holder BIGINT,
	name TEXT,
	elected_at DATETIME,
	expires_at DATETIME,
	PRIMARY KEY (id)
);
INSERT INTO "cronfan_leader" VALUES(1,2,37700407717942048,'shop-1:4700','2026-03-01 02:05:00.000000','2026-03-01 02:05:00.000000');
CREATE TABLE cronfan_outbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	item_id BIGINT NOT NULL,
	due_at DATETIME NOT NULL,
	job VARCHAR(120) NOT NULL,
	lane VARCHAR(12) NOT NULL
);
INSERT INTO "cronfan_outbox" VALUES(5,5,'2026-03-01 01:10:00.000000','app:on_dead','work');
INSERT INTO "cronfan_outbox" VALUES(6,3,'2026-03-01 01:10:00.000000','invoices','dead');
INSERT INTO "cronfan_outbox" VALUES(7,6,'2026-03-01 01:10:00.020001','invoices:on_finish','work');
INSERT INTO "cronfan_outbox" VALUES(9,7,'2026-03-01 02:10:00.040001','invoices','work');
INSERT INTO "cronfan_outbox" VALUES(10,8,'2026-03-01 03:10:05.000000','export','work');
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
	finished_at DATETIME,
	CONSTRAINT cronfan_runs_state CHECK (state IN ('pending', 'fanning_out', 'running', 'succeeded', 'failed', 'cancelled'))
);
INSERT INTO "cronfan_runs" VALUES(1,'invoices','2026-01','unit','Europe/Prague','2025-12-31 23:00:00.000000','2026-01-31 23:00:00.000000','2026-02-01 01:00:00.000000','failed','settled',1,0,0,'4711',NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 1, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001');
INSERT INTO "cronfan_runs" VALUES(2,'invoices','2026-02','unit','Europe/Prague','2026-01-31 23:00:00.000000','2026-02-28 23:00:00.000000','2026-03-01 01:00:00.000000','fanning_out','open',0,0,0,'["tuple", [["datetime", "2026-01-01 00:00:00+00:00"], ["dict", [["tuple", ["page", ["uuid", "00000000-0000-0000-0000-000000000007"]]]]]]]',NULL,'2026-03-01 02:10:00.020001',1,0,'ConnectionError: no second page',NULL,NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.020001',NULL);
INSERT INTO "cronfan_runs" VALUES(3,'expire','2026-03-01T01:00:00Z','time','UTC','2026-03-01 00:00:00.000000','2026-03-01 01:00:00.000000','2026-03-01 01:00:00.000000','succeeded','settled',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000');
INSERT INTO "cronfan_runs" VALUES(4,'sync','2026-03-01T01:00:00Z','time','UTC','2026-03-01 00:00:00.000000','2026-03-01 01:00:00.000000','2026-03-01 01:00:00.000000','succeeded','settled',1,0,0,NULL,NULL,NULL,0,0,NULL,'{"queued": 0, "running": 0, "done": 1, "dead": 0, "cancelled": 0}',NULL,'2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000','2026-03-01 01:10:00.000000');
CREATE TABLE cronfan_skips (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job VARCHAR(120) NOT NULL,
	first_period VARCHAR(255) NOT NULL,
	last_period VARCHAR(255) NOT NULL,
	first_at DATETIME NOT NULL,
	last_at DATETIME NOT NULL,
	periods BIGINT NOT NULL,
	reason VARCHAR(24) NOT NULL
);
INSERT INTO "cronfan_skips" VALUES(1,'expire','2026-02-28T00:00:00Z','2026-03-01T00:00:00Z','2026-02-28 00:00:00.000000','2026-03-01 00:00:00.000000',25,'catch_up');
CREATE TABLE cronfan_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT cronfan_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "cronfan_version" VALUES('0001');
CREATE TABLE cronfan_workers (
	id BIGINT NOT NULL,
	name TEXT NOT NULL,
	jobs TEXT NOT NULL,
	threads INTEGER NOT NULL,
	alone BOOLEAN DEFAULT 0 NOT NULL,
	transport VARCHAR(12) NOT NULL,
	lease_seconds DOUBLE NOT NULL,
	started_at DATETIME NOT NULL,
	heartbeat_at DATETIME NOT NULL,
	PRIMARY KEY (id)
);
CREATE UNIQUE INDEX cronfan_runs_period ON cronfan_runs (job, period);
CREATE INDEX cronfan_runs_by_time ON cronfan_runs (job, scheduled_at, id);
CREATE INDEX cronfan_runs_by_phase ON cronfan_runs (phase, job, finished_at);
CREATE INDEX cronfan_runs_by_state ON cronfan_runs (job, state, finished_at);
CREATE UNIQUE INDEX cronfan_items_key ON cronfan_items (job, "key", run_id);
CREATE INDEX cronfan_items_by_state ON cronfan_items (job, state, run_id, id);
CREATE INDEX cronfan_outbox_due ON cronfan_outbox (job, lane, due_at, id);
CREATE INDEX cronfan_attempts_by_item ON cronfan_attempts (item_id, id);
CREATE INDEX cronfan_skips_by_time ON cronfan_skips (job, last_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('cronfan_runs',4);
INSERT INTO "sqlite_sequence" VALUES('cronfan_skips',1);
INSERT INTO "sqlite_sequence" VALUES('cronfan_items',8);
INSERT INTO "sqlite_sequence" VALUES('cronfan_outbox',10);
INSERT INTO "sqlite_sequence" VALUES('cronfan_attempts',2);
COMMIT;
