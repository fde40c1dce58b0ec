global:
  scrape_interval: 5s

scrape_configs:
  - job_name: ue
    static_configs:
      - targets: ["ue:8001"]
  - job_name: bs
    static_configs:
      - targets: ["bs:8002"]
