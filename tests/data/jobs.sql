BEGIN TRANSACTION;
CREATE TABLE jobs (
        job_id INTEGER PRIMARY KEY AUTOINCREMENT,
        job_name TEXT,
        username TEXT,
        submitted_at FLOAT,
        status TEXT,
        run_timestamp TEXT CANDIDATE KEY,
        start_at FLOAT DEFAULT -1,
        end_at FLOAT DEFAULT NULL,
        resources TEXT DEFAULT NULL,
        pid INTEGER DEFAULT -1,
        log_dir TEXT DEFAULT NULL,
        metadata TEXT DEFAULT '{}', exit_codes TEXT DEFAULT NULL);
INSERT INTO "jobs" VALUES(1,'train','fcd1e5cf',1.79818838014804410936e+09,'FAILED','sky-2026-12-25-08-45-30-017321',1.798188394272875309e+09,1.79818841510443186764e+09,'2x[CPU:0.3]',711,'~/sky_logs/1-train','{}','137,3');
CREATE TABLE pending_jobs(
        job_id INTEGER,
        run_cmd TEXT,
        submit INTEGER,
        created_time INTEGER
    );
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',1);
COMMIT;
