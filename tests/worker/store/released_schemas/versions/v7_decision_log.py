"""Add the decision log, the counts of each served name's traffic, and a delta's figures at fitting."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("deltas", sa.Column("at_fitting", sa.JSON))
    op.create_table(
        "decisions",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=name in ("delta", "queue")) for name in ("model", "delta", "queue")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created_at", "rank")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("offered", "said_yes")),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("item", "answer")),
    )
    op.create_index("ix_decisions_model_queue_rank", "decisions", ["model", "queue", "rank"])
    op.create_index("ix_decisions_queue_rank", "decisions", ["queue", "rank"])
    op.create_index("ix_decisions_model_id", "decisions", ["model", "id"])
    op.create_table(
        "labels",
        sa.Column("decision", sa.Text, sa.ForeignKey("decisions.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("delta", sa.Text),
        sa.Column("decided_at", sa.Double, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("said_yes", "correct", "random")),
    )
    op.create_index("ix_labels_model_decided_at", "labels", ["model", "decided_at"])
    op.create_table(
        "traffic",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("model", "target")),
        sa.Column("start", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("total", "yes", "no", "abstained", "flagged")),
    )
    op.create_table(
        "recent_traffic",
        sa.Column("model", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("target", "codes")),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
