"""Record which columns a dataset is read from, and where a job's served model came from."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("columns", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("datasets", sa.Column("mapping", sa.Text))
    op.add_column("jobs", sa.Column("origin", sa.JSON))
