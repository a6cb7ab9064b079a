# A small run on real comments, for `rebe sweep`. Give the file with --set task.path. See docs/study.md.
task: {name: jigsaw, max_characters: 200}
selectors: [zero-shot, random]
k: 4
seeds: 2
test_size: 200
