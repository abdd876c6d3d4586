apiVersion: v1
kind: Config
current-context: main
clusters:
  - name: main
    cluster:
      server: https://127.0.0.1:6443
      certificate-authority: ca.crt
users:
  - name: main
    user:
      token: TOKEN
contexts:
  - name: main
    context:
      cluster: main
      user: main
