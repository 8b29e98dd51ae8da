"""Add aliases, the record of their moves, and what a job's alias pointed at."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "aliases",
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("delta", sa.Text, sa.ForeignKey("deltas.id", name="fk_aliases_delta")),
        sa.PrimaryKeyConstraint("name", name="pk_aliases"),
    )
    op.create_table(
        "alias_moves",
        sa.Column("name", sa.Text, sa.ForeignKey("aliases.name", name="fk_alias_moves_name", ondelete="CASCADE")),
        sa.Column("version", sa.Integer),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("previous", sa.Text),
        sa.Column("undo", sa.Integer),
        sa.Column("rollback", sa.Boolean, nullable=False),
        sa.Column("note", sa.Text),
        sa.Column("moved_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", "version", name="pk_alias_moves"),
    )
    op.add_column("jobs", sa.Column("target", sa.Text))
