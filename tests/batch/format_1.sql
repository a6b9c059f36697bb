PRAGMA user_version = 1;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE results (request TEXT, copy INTEGER, status TEXT, result TEXT NOT NULL, PRIMARY KEY (request, copy));
INSERT INTO results VALUES ('7486bad0cb1b6a695605dcbfa75b9393', 0, 'ok', '{"status": "ok", "thread_id": "1", "output": {"output_text": "A"}, "error": null, "seconds": 0.5, "run_cost": 0.1, "earlier_cost": 0.2}');
INSERT INTO results VALUES ('7486bad0cb1b6a695605dcbfa75b9393', 1, 'ok', '{"status": "ok", "thread_id": "2", "output": {"output_text": "second A"}, "error": null, "seconds": 0.5, "run_cost": null, "earlier_cost": null}');
