"""Makes the dashboards in dashboards/json with Grafana's Foundation SDK."""
