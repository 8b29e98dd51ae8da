"""Build the tables of a released version, with the scripts of those releases, in the transaction of a test."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True, transactional_ddl=True)
context.run_migrations()
