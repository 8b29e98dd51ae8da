"""Record which columns a dataset is read from."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("columns", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("datasets", sa.Column("mapping", sa.Text))
