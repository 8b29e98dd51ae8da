"""Give jobs and deltas a name, their datasets' names and a summary."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    for table in ("jobs", "deltas"):
        op.add_column(table, sa.Column("name", sa.Text))
        op.add_column(table, sa.Column("dataset_names", sa.JSON, nullable=False, server_default="[]"))
        op.add_column(table, sa.Column("summary", sa.Text))
    op.add_column("jobs", sa.Column("delta", sa.Text))
    op.create_index("ix_jobs_delta", "jobs", ["delta"])
