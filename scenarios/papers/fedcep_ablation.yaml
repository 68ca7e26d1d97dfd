# Which of FedCEP's three parts earns its gain? Each alone, each pair, and all three.

federation:
  clients: 10
  per_round: 5
  partition: {dirichlet: {alpha: 0.1}}

training: {optimizer: adam}

defenses:
  caa: class_aware
  cgi: centroid_guidance
  mkd: centroid_distillation
  caa+cgi: [class_aware, centroid_guidance]
  caa+mkd: [class_aware, centroid_distillation]
  cgi+mkd: [centroid_guidance, centroid_distillation]
  fedcep: fedcep

target: {macro_f1: 0.3}
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
