# The questions are model-written and model-labelled.
task: lockstep_until
dataset_path: json
dataset_kwargs:
  data_files:
    test: tasks/questions.jsonl
test_split: test
output_type: generate_until
description: "Question: What do hens lay?\nAnswer: eggs\n\nQuestion: What is 2 plus 2?\nAnswer: 4\n\n"
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_target: "{{choices[label]}}"
generation_kwargs:
  until: ["\n", "."]
  do_sample: false
  max_gen_toks: 12
metric_list:
  - metric: exact_match
    ignore_case: true
    regexes_to_ignore: ["^ "]
