"""Print the tables of the tasks section in docs/benchmarks.md, and write them into that page."""

import tests.conftest  # noqa: F401 - clears the machine's own credentials
from tests.benchmarks.__main__ import publish
from tests.benchmarks.tasks.call_cost import call_cost_table
from tests.benchmarks.tasks.outcomes import seeded
from tests.benchmarks.tasks.tables import lists_table, tasks_table

if __name__ == "__main__":
    with seeded() as project:
        publish("tasks", tasks_table(project))
        publish("lists", lists_table(project))
    publish("call-cost", call_cost_table())
