"""Record the text encoding that came with a dataset's upload."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("encoding", sa.Text))
