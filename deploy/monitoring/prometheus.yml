# Scrapes `cronfan web`, which reads the database, so the alerts also fire while no scheduler or worker runs.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cronfan
    authorization:
      # A file that holds the value of CRONFAN_WEB_VIEW_TOKEN, or else of CRONFAN_WEB_TOKEN.
      credentials_file: /run/secrets/web_token
    static_configs:
      - targets: ["web:8000"]
