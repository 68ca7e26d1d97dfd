# FedCEP against its ten baselines and logit adjustment, with no attack and under two.
#
#     testbed run papers/fedcep_baselines --data Edge-IIoTset.csv

federation:
  clients: 10
  per_round: 5
  partition: {dirichlet: {alpha: 0.1}}

adversary:
  clients: 1  # at this skew, two would hold nearly all of a class
  select: holders  # of the rare class; for the flip, of the most attack rows

attacks:
  suppress: rare_class_suppression
  flip: label_flip

defenses:
  fedcep: fedcep
  fedprox: fedprox
  moon: moon
  fedbn: fedbn
  scaffold: scaffold
  cwfedavg: cwfedavg
  fedetf: fedetf
  fedlc: fedlc
  creff: creff
  fedproto: fedproto
  fedloge: fedloge
  fedloge_frozen: {fedloge: {head: frozen}}  # not the paper's way to predict, but far better here
  logit_adjust: logit_adjust
