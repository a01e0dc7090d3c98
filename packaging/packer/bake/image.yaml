# Applied once, by the build. What it does becomes part of the image, and this file does not.
apiVersion: nodeprep/v1
kind: NodePrep
spec:
  files:
    - path: /etc/systemd/journald.conf.d/size.conf
      content: |
        [Journal]
        SystemMaxUse=1G
