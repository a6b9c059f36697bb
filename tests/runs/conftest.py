from tests.support.serving import caller, database, own_stage, project, shared, stage  # noqa: F401
