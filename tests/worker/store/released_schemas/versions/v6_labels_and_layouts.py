"""Record the further reading options of a dataset's upload, and the layout and the question that a delta takes."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    for name in ("labels", "type", "choices"):
        op.add_column("datasets", sa.Column(name, sa.Text))
    for table in ("datasets", "deltas"):
        op.add_column(table, sa.Column("fields", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("deltas", sa.Column("type", sa.Text, nullable=False, server_default="predicate"))
    op.add_column("deltas", sa.Column("values", sa.JSON, nullable=False, server_default="[]"))
