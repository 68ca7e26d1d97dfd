"""Test federated intrusion detectors under attack.

These are the public names. Each is imported on first use, so that `testbed --help` does not wait
for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from testbed.auditing.audit import Audit as Audit
    from testbed.checks import Contract as Contract
    from testbed.checks import ContractBroken as ContractBroken
    from testbed.checks import contracts as contracts
    from testbed.data.dataset import ClassName as ClassName
    from testbed.data.dataset import Rows as Rows
    from testbed.data.dataset import Schema as Schema
    from testbed.data.known import KnownData as KnownData
    from testbed.errors import EngineError as EngineError
    from testbed.errors import InputError as InputError
    from testbed.errors import MalformedPayload as MalformedPayload
    from testbed.models.base import Model as Model
    from testbed.models.layout import Layout as Layout
    from testbed.plugins.attack import Attack as Attack
    from testbed.plugins.attack import Goal as Goal
    from testbed.plugins.attack import Range as Range
    from testbed.plugins.context import Batch as Batch
    from testbed.plugins.context import Client as Client
    from testbed.plugins.context import Context as Context
    from testbed.plugins.context import Penalty as Penalty
    from testbed.plugins.defense import Adapter as Adapter
    from testbed.plugins.defense import Adjuster as Adjuster
    from testbed.plugins.defense import Aggregator as Aggregator
    from testbed.plugins.defense import Augmenter as Augmenter
    from testbed.plugins.defense import Broadcaster as Broadcaster
    from testbed.plugins.defense import Calibrator as Calibrator
    from testbed.plugins.defense import Codec as Codec
    from testbed.plugins.defense import Defense as Defense
    from testbed.plugins.defense import Deployer as Deployer
    from testbed.plugins.defense import Dispatcher as Dispatcher
    from testbed.plugins.defense import Exchange as Exchange
    from testbed.plugins.defense import Feedback as Feedback
    from testbed.plugins.defense import Filter as Filter
    from testbed.plugins.defense import Loss as Loss
    from testbed.plugins.defense import Objective as Objective
    from testbed.plugins.defense import Personaliser as Personaliser
    from testbed.plugins.defense import Reporter as Reporter
    from testbed.plugins.defense import Robust as Robust
    from testbed.plugins.defense import ServerStep as ServerStep
    from testbed.plugins.defense import Wrapper as Wrapper
    from testbed.plugins.updates import Claims as Claims
    from testbed.plugins.updates import Packet as Packet
    from testbed.plugins.updates import Updates as Updates
    from testbed.plugins.views import HonestUpdates as HonestUpdates
    from testbed.plugins.views import KnownDefense as KnownDefense
    from testbed.plugins.views import OwnTraining as OwnTraining
    from testbed.plugins.views import OwnUpdates as OwnUpdates
    from testbed.plugins.views import Projection as Projection
    from testbed.report.results import Results as Results
    from testbed.results.detector import Detector as Detector
    from testbed.scenario.schema import Scenario as Scenario
    from testbed.standalone import aggregate as aggregate
    from testbed.study import audit as audit
    from testbed.study import run as run
    from testbed.training import Training as Training

_NAMES = {
    "auditing.audit": "Audit",
    "checks": "Contract ContractBroken contracts",
    "data.dataset": "ClassName Rows Schema",
    "data.known": "KnownData",
    "errors": "EngineError InputError MalformedPayload",
    "models.base": "Model",
    "models.layout": "Layout",
    "training": "Training",
    "plugins.attack": "Attack Goal Range",
    "plugins.context": "Batch Client Context Penalty",
    "plugins.defense": "Adapter Adjuster Aggregator Augmenter Broadcaster Calibrator Codec "
    "Defense Deployer Dispatcher Exchange Feedback Filter Loss Objective Personaliser Reporter "
    "Robust ServerStep Wrapper",
    "plugins.updates": "Claims Packet Updates",
    "plugins.views": "HonestUpdates KnownDefense OwnTraining OwnUpdates Projection",
    "report.results": "Results",
    "results.detector": "Detector",
    "scenario.schema": "Scenario",
    "standalone": "aggregate",
    "study": "audit run",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'testbed' has no attribute {name!r}")
        return getattr(import_module(f"testbed.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
