# Deploys vm's flows to a work pool. Workers need vm installed and the config at the path given here,
# with its inputs and store unless those are remote. Copy the two deployments for each process step.
#
#   prefect work-pool create vm --type process
#   VM_CONFIG=/srv/vm/cmp.toml prefect --no-prompt deploy --all --prefect-file flows/prefect.yaml
#   prefect worker start --pool vm --limit 2
name: vm
pull: []  # the code comes from the installed wheel

definitions:
  pool: &pool
    name: vm
    job_variables:
      # A run imports Prefect before vm, too early for vm's own defaults.
      env:
        DO_NOT_TRACK: "1"
        PREFECT_SERVER_ANALYTICS_ENABLED: "false"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  - name: cmp
    entrypoint: vm.flows.jobs.run
    parameters:
      config: "{{ $VM_CONFIG }}"  # absolute: a worker runs in a temporary folder
    schedules:  # here, the config's schedule.cron is not read
      - cron: "0 * * * *"
        timezone: UTC
    work_pool: *pool

  - name: cmp
    entrypoint: vm.flows.jobs.backfill
    parameters:
      config: "{{ $VM_CONFIG }}"
    work_pool: *pool
