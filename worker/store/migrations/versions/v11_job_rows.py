"""Keep each job's items with their answers."""

import sqlalchemy as sa
from alembic import op

revision = "11"
down_revision = "10"


def upgrade() -> None:
    op.create_table(
        "job_rows",
        sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", name="fk_job_rows_job", ondelete="CASCADE")),
        sa.Column("number", sa.Integer),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("key", "fields", "texts")),
        *(sa.Column(name, sa.Text) for name in ("item_id", "label", "answer")),
        sa.Column("confidence", sa.Double),
        sa.Column("repeat", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("job", "number", name="pk_job_rows"),
    )
    for columns in (["job", "key", "answer", "label", "confidence", "repeat"], ["job", "confidence", "number"]):
        op.create_index(f"ix_job_rows_{'_'.join(columns)}", "job_rows", columns)
