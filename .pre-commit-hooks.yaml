- id: nodeprep-lint
  name: nodeprep lint (user-data)
  description: Finds what in EKS user-data will fail, be ignored or break on replay.
  entry: nodeprep lint
  language: python
  files: '(?i)(^|/)[^/]*user[-_]?data[^/]*$'
  exclude: '\.(md|rst|tf|go|py|ts|js)$'
- id: nodeprep-lint-manifests
  name: nodeprep lint (eksctl, Karpenter, NodeConfig and NodePrep files)
  description: The same checks for the user-data inside YAML files. Other YAML is passed over.
  entry: nodeprep lint --manifests-only
  language: python
  types: [yaml]
