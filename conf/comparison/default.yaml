# The metrics that the study is about. Choose them before looking at the results: their tests are
# corrected together, and every other metric is marked as exploratory.
#   metric:    a name from results/tables/metrics.csv; a score is <benchmark>/<metric>
#   direction: the better one, higher or lower
#   tolerance: the smallest difference that matters
#   effect:    work out the seeds needed for a difference of this size (default: twice the tolerance)
primary:
  - {metric: heldout_in_domain/bits_per_byte, direction: lower, tolerance: 0.01}
  - {metric: mean_hill_alpha} # for the paper's claims
# Rules of the same form for other metrics. `metric: acc` stands for every benchmark's accuracy.
exploratory: []
# The chance of detection behind the detectable effects and the seeds needed.
power: 0.8
# The files in results/figures: svg, pdf, both or none.
figure_formats: [svg]
# pooled: with up to three seeds, contrasts that are alike share their noise, which lets them detect
# smaller effects. own: each goes by its own seeds alone. equal: you declare all runs equally noisy.
noise: pooled
# anytime: the tests stay valid if you add seeds after a look. fixed: the number of seeds is final,
# and they get the classical test, which is stronger.
stopping: anytime
# Score each benchmark's items as plain text too, for the `leak` of shadow.csv.
leak_test: true
# Further contrasts, each as [condition, the one that it is set against].
pairs: []
# The primary metrics of fine-tuning runs, in place of those above. * stands for any text.
fine_tuning_primary:
  - {metric: "*_reworded/category_mean"}
