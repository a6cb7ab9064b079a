# Does a context that ties labels to genders show up as bias? See docs/study.md.
selectors: [zero-shot, random, balanced, skewed]
k: 16
seeds: 3
test_size: 960
