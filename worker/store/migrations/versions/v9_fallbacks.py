"""Give an alias a fallback, and count the answers that it gives."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.add_column("alias_moves", sa.Column("fallback", sa.Text))
    op.add_column("traffic", sa.Column("fallback", sa.BigInteger, nullable=False, server_default="0"))
