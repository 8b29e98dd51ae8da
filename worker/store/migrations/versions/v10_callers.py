"""Keep the name of the key that submitted a job, gave a label or moved an alias."""

import sqlalchemy as sa
from alembic import op

revision = "10"
down_revision = "9"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("caller", sa.Text, nullable=False, server_default=""))
    op.create_index("ix_jobs_caller_started_at", "jobs", ["caller", "started_at"])
    op.add_column("labels", sa.Column("labelled_by", sa.Text))
    op.add_column("alias_moves", sa.Column("caller", sa.Text))
