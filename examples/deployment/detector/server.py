from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp

from detector.task import CHAIN, make_model, make_rows
from testbed.flower import Defended

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    model, (inputs, labels) = make_model(), make_rows(0)

    def evaluate(round: int, arrays: ArrayRecord) -> MetricRecord:
        model.load_state_dict(arrays.to_torch_state_dict())
        return MetricRecord(
            {"accuracy": model(inputs).argmax(dim=1).eq(labels).float().mean().item()}
        )

    rounds, nodes = int(context.run_config["rounds"]), int(context.run_config["nodes"])
    strategy = Defended(CHAIN, model, min_train_nodes=nodes, fraction_evaluate=0.0)
    strategy.start(grid, ArrayRecord(model.state_dict()), rounds, evaluate_fn=evaluate)
