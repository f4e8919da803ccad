global:
  scrape_interval: 30s

scrape_configs:
  - job_name: stream-engine
    static_configs:
      - targets: ["stream-engine:8080"]
