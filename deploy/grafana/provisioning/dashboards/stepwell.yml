apiVersion: 1

providers:
  - name: stepwell
    folder: Stepwell
    type: file
    options:
      path: /etc/grafana/dashboards
