global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

# Docker's DNS answers a service's name with the address of every replica.
scrape_configs:
  - job_name: ingress
    dns_sd_configs: [{ names: [ingress], type: A, port: 7401, refresh_interval: 10s }]
  - job_name: scheduler
    dns_sd_configs: [{ names: [scheduler], type: A, port: 7401, refresh_interval: 10s }]
  - job_name: executor
    dns_sd_configs: [{ names: [executor], type: A, port: 7401, refresh_interval: 10s }]
  - job_name: recorder
    dns_sd_configs: [{ names: [recorder], type: A, port: 7401, refresh_interval: 10s }]
