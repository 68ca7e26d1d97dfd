"""The labels of the attack and the defense that every scenario has."""

NO_ATTACK = "none"
UNDEFENDED = "fedavg"
