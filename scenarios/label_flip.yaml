# Three clients of ten train on labels that call every attack benign. Which defense holds?
#
#     testbed run label_flip                    on synthetic flows
#     testbed run label_flip --data flows.csv   on your own
#
# Every key is optional. `federation`, `training` and `seeds` are written out at their defaults.

federation:  # 10 clients, unless `clients` says otherwise
  partition: {dirichlet: {alpha: 0.5}}  # a smaller alpha makes the clients' classes differ more

training: {rounds: 50, epochs: 1, batch_size: 64, optimizer: sgd}

adversary:
  clients: 3
  select: typical  # together they hold about 3/10 of the rows

# Each line is `label: component`, and the label is yours to choose. The attack `none` and the
# defense `fedavg` are always added as controls.
attacks:
  flip: label_flip

defenses:
  mean: mean  # the rules below ignore example counts: this shows what that alone does
  norm_clip: norm_clip
  median: median
  trimmed_mean: trimmed_mean
  multi_krum: multi_krum

seeds: [0, 1, 2, 3, 4]  # each draws its own partition, attackers, weights and batches
