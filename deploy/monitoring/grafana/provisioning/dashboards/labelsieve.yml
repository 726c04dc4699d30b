apiVersion: 1
providers:
  - name: labelsieve
    type: file
    options:
      path: /var/lib/grafana/dashboards
