"""Run a study on two Ray nodes, with its files deleted before the workers could read them."""

import os
import shutil
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

import testbed
from testbed.engines import open_engine

PLUGIN = """
import os
from helper import halved
from testbed import Adjuster

class Halve(Adjuster, name="halve"):
    def adjust(self, update, client):
        if node := os.environ.get("NODE"):
            open(os.path.join(os.environ["SEEN"], node), "w").close()
        return halved(update)
"""

folder = Path(sys.argv[1])
(seen := folder / "seen").mkdir()
cluster = Cluster()
for node in ("head", "other"):
    os.environ |= {"NODE": node, "SEEN": str(seen)}
    cluster.add_node(num_cpus=1, include_dashboard=False)
del os.environ["NODE"]

(own := folder / "own").mkdir()
(own / "helper.py").write_text("def halved(update): return update / 2")
(own / "mine.py").write_text(PLUGIN)
(folder / "flows.csv").rename(own / "flows.csv")
sys.path.append(str(own))
scenario = {"data": str(own / "flows.csv"), "plugins": [str(own / "mine.py")], "seeds": [0, 1]}
scenario |= {"defenses": {"mine": "halve"}, "training": {"rounds": 8}}
expected = testbed.run(scenario, engine="local").runs

with open_engine("flower", ray_address=cluster.address) as engine:
    connect = engine._connect
    engine._connect = lambda: (shutil.rmtree(own), connect())
    runs = testbed.run(scenario, engine=engine).runs
assert runs.model_hash.tolist() == expected.model_hash.tolist() and set(runs.status) == {"ok"}
assert sorted(path.name for path in seen.iterdir()) == ["head", "other"]
