# The stage graph. It loops over the table of runs in params.yaml, which `shadows configure` writes.
# A stage depends on its spec: its settings, with fingerprints of its source files and its code.
stages:
  resolve:
    cmd: shadows stage resolve
    always_changed: true
    outs:
      - work/specs: {cache: false, persist: true}

  pool:
    cmd: shadows stage pool
    deps: [work/specs/pool.json]
    outs: [work/pool]

  tasks:
    cmd: shadows stage tasks
    deps: [work/specs/tasks.json, work/pool]
    outs: [work/tasks]

  overlap:
    cmd: shadows stage overlap
    deps: [work/specs/overlap.json, work/pool, work/tasks]
    outs: [work/overlap]

  instructions:
    cmd: shadows stage instructions
    deps: [work/specs/instructions.json, work/pool, work/tasks, work/overlap]
    outs: [work/instructions]

  corpus:
    foreach: ${matrix.rows.all}
    do:
      cmd: shadows stage corpus --condition ${item.condition} --seed ${item.seed}
      deps:
        - work/specs/corpus/${key}.json
        - ${item.data} # work/pool, or for a fine-tuning run work/instructions
        - work/tasks
        - work/overlap
      outs:
        - work/corpora/${item.condition}/seed${item.seed}/view
        - work/corpora/${item.condition}/seed${item.seed}/proof

  train:
    foreach: ${matrix.rows.all}
    do:
      cmd: shadows stage train --condition ${item.condition} --seed ${item.seed}
      deps:
        - work/specs/train/${key}.json
        - ${item.start} # the run that it starts from, or else the tokens that it reads
        - work/corpora/${item.condition}/seed${item.seed}/view
      outs:
        - runs/${item.condition}/seed${item.seed}
      metrics:
        - work/live/${item.condition}/seed${item.seed}/metrics.json
      plots:
        - work/live/${item.condition}/seed${item.seed}/plots: {x: step}

  spectra:
    foreach: ${matrix.rows.all}
    do:
      cmd: shadows stage spectra --condition ${item.condition} --seed ${item.seed}
      deps:
        - work/specs/spectra/${key}.json
        - runs/${item.condition}/seed${item.seed}
      outs:
        - work/spectra/${item.condition}/seed${item.seed}

  evaluate:
    foreach: ${matrix.rows.all}
    do:
      cmd: shadows stage evaluate --condition ${item.condition} --seed ${item.seed}
      deps:
        - work/specs/evaluate/${key}.json
        - work/pool
        - work/tasks
        - runs/${item.condition}/seed${item.seed}
      outs:
        - work/scores/${item.condition}/seed${item.seed}

  compare:
    cmd: shadows stage compare
    deps: [work/specs/compare.json, work/corpora, runs, work/spectra, work/scores]
    outs: [results/tables, results/audit.json, results/metrics.json]

  report:
    cmd: shadows stage report
    deps: [work/specs/report.json, results/tables, results/audit.json]
    outs: [results/report.html, results/figures, results/paper]

metrics:
  - results/metrics.json
