# A Systems Manager command document. docs/diagnosing.md shows how to run it on a node group.
schemaVersion: "2.2"
description: Check, converge or diagnose EKS nodes with nodeprep.
parameters:
  Action:
    type: String
    description: The command to run. It fails on each node where it finds something.
    default: plan --check
    allowedValues:
      - plan --check
      - apply
      - doctor
      - status
mainSteps:
  - name: nodeprep
    action: aws:runShellScript
    precondition:
      StringEquals: [platformType, Linux]
    inputs:
      timeoutSeconds: "3600"
      runCommand:
        - /usr/bin/nodeprep {{ Action }}
