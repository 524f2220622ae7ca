-- Whether a run has a change that may or may not have taken effect. Few runs do, and an operator looks for them.
ALTER TABLE runs ADD COLUMN unknown_effects INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET unknown_effects = 1 WHERE error_code IN ('OUTCOME_UNKNOWN', 'PROGRESS_UNKNOWN');
CREATE INDEX runs_with_unknown_effects ON runs (organization, started_at, id) WHERE unknown_effects;
