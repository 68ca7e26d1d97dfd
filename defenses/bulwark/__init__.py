"""Our own defense, in parts that also work alone."""

from collections.abc import Sequence

from testbed import Defense

from ..clipping import NormClip
from ..momentum import ServerMomentum
from ..non_iid.calibration import LogitAdjust
from .alarms import AlarmBudget
from .signs import SignBalance
from .trust import EarnedTrust
from .unlearning import UnlearnTriggers


class Bulwark(Defense, name="bulwark"):
    """An experimental chain of seven stages, which known attacks break.

    It is the chain `[{logit_adjust: {tau: 0.35}}, unlearn_triggers, sign_balance, norm_clip,
    earned_trust, {server_momentum: {beta: 0.9}}, alarm_budget]`. To change a part, write that out.
    The server must hold a clean root set: about 100 attack rows, with every class among them, and
    500 benign rows. Its defaults were chosen on validation rows of UNSW-NB15 and NSL-KDD.

    Do not deploy it. On UNSW-NB15, a boosted backdoor whose target is an attack class passes it,
    and `tailored` is a weak spot on some partitions.
    """

    def brings(self) -> Sequence[Defense]:
        screens = [UnlearnTriggers(), SignBalance(), NormClip(), EarnedTrust()]
        return [LogitAdjust(tau=0.35), *screens, ServerMomentum(beta=0.9), AlarmBudget()]
