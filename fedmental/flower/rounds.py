"""Flower's default workflow, a round at a time, so that a Lightning Trainer can be the loop."""

from collections.abc import Callable

from flwr.app import Context
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, Key
from flwr.server.workflow.default_workflows import (
    default_centralized_evaluation_workflow,
    default_fit_workflow,
)
from flwr.serverapp import Grid

from fedmental.flower.in_process import ServerMain
from fedmental.flower.secure_aggregation import SecureRound
from strategies import FedAvg

Serve = Callable[[Callable[[], None]], None]
"""Is given a function that runs the next round, and calls it for as long as it likes."""


def serving_rounds(strategy: FedAvg, serve: Serve) -> ServerMain:
    def all_rounds(grid: Grid, context: Context) -> None:
        secure = strategy.secure_sum
        fit = SecureRound(strategy, secure.quorum) if secure else default_fit_workflow

        def run_round() -> None:
            record = context.state.config_records[MAIN_CONFIGS_RECORD]
            record[Key.CURRENT_ROUND] = strategy.rounds_done + 1
            fit(grid, context)
            default_centralized_evaluation_workflow(grid, context)

        serve(run_round)

    def main(grid: Grid, context: Context) -> None:
        DefaultWorkflow(all_rounds)(grid, LegacyContext(context, ServerConfig(1), strategy))

    return main
