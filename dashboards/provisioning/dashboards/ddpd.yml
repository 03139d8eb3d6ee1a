apiVersion: 1

providers:
  - name: ddpd
    folder: ddpd
    type: file
    options:
      path: /etc/grafana/ddpd  # where the files of dashboards/json are
