# FedCEP (Zhan et al., Journal of Network and Computer Applications) against FedAvg.
#
#     testbed run papers/fedcep --data Edge-IIoTset.csv
#
# The paper's Dirichlet 0.1 is known. Its other settings were not at hand, and are ours.

federation:
  clients: 10
  per_round: 5
  partition: {dirichlet: {alpha: 0.1}}

defenses:
  class_aware: class_aware
  fedcep: fedcep

references: [centralised, local_only]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # partitions this skewed differ a lot
sweep: {training.optimizer: [adam, sgd]}  # the size of the gain depends on it
