- id: portexplain-diff
  name: portexplain diff
  description: Explain the staged change to a policy, and fail if it fails the policy's checks.
  entry: portexplain diff --base HEAD
  args: [policy.yaml]
  language: python
  # A policy also changes through its data and its Python, whatever their names.
  always_run: true
  pass_filenames: false
  stages: [pre-commit]
  minimum_pre_commit_version: "3.2.0"
