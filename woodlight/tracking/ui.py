"""MLflow's own UI on the local runs."""

import json
import os
import subprocess
import sys

from woodlight.core.errors import WoodlightError
from woodlight.core.progress import log
from woodlight.tracking.store import Store, tracking

PORT = 5000
_SWEEPS_LISTED = 5
_COLUMNS = ("test_map50", "test_map50_95", "best_val_map50")


def sweep_link(store: Store, study: str, port: int = PORT) -> str:
    """Save a view of a sweep's runs and tables for MLflow's UI, and return its address."""
    key = study.rpartition("-")[2]
    columns = [*(f"metrics.`{name}`" for name in _COLUMNS), "params.`seed`"]
    view = {"searchFilter": f"tags.sweep LIKE '%-{key}%'", "selectedColumns": columns}
    store.client.set_experiment_tag(store.experiment, f"mlflow.sharedViewState.{key}", json.dumps(view))
    return f"{_address(store, port)}&viewStateShareKey={key}"


def _address(store: Store, port: int) -> str:
    """Of the runs, in the view for training, since MLflow would open its pages for generative AI."""
    server = store.uri.rstrip("/") if store.uri.startswith("http") else f"http://127.0.0.1:{port}"
    return f"{server}/#/experiments/{store.experiment}/runs?workflowType=machine_learning"


@tracking()
def ui(port: int = PORT) -> None:
    """Serve on loopback until Ctrl-C."""
    store = Store()
    for study in list(dict.fromkeys(run.tags["study"] for run in store.search(kind="sweep")))[:_SWEEPS_LISTED]:
        log.info(f"{study}: {sweep_link(store, study, port)}")
    if store.uri.startswith("http"):
        log.info(f"The runs are on a server, which has its own UI: {_address(store, port)}")
        return
    log.info(f"All runs are at {_address(store, port)} (Ctrl-C ends this)")
    # The address goes by the environment, where a password does not show in the list of processes.
    options = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--no-serve-artifacts", "--default-artifact-root", str(store.folder / "artifacts")]
    with subprocess.Popen(command, env=os.environ | options) as server:
        try:
            server.wait()
        finally:
            server.terminate()  # MLflow passes this on to its worker, which a kill would leave running.
    if server.returncode:
        raise WoodlightError(f"MLflow's server stopped; if port {port} is taken, give another with --port")
