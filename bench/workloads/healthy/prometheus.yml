# Prometheus scrapes itself. The suite fills in the port.
global:
  scrape_interval: 1s
scrape_configs:
  - job_name: prometheus
    static_configs:
      - targets: ["127.0.0.1:OWN_PORT"]
