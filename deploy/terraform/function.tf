locals {
  url             = "https://${var.service_name}-${local.project_number}.${var.location}.run.app"
  rules_file      = coalesce(var.profiler_config, "${local.root}/profiler.toml")
  concurrency     = 32
  timeout_seconds = 300

  # The files that .gcloudignore allows.
  package_files = sort([
    for name in fileset(local.root, "profiler/**/*.py") : name
    if !can(regex("^profiler/(cli/|sandbox/|__main__[.]py$)", name))
  ])
  upload = merge(
    { for name in concat(["main.py", "requirements.txt"], local.package_files) : name => "${local.root}/${name}" },
    { "profiler.toml" = local.rules_file },
  )

  queue_parent = "projects/${var.project_id}/locations/${local.queue_location}"
  shared_variables = {
    PROJECT_ID               = var.project_id
    SA_DATAFORM              = join(",", distinct(var.sa_dataform))
    PROFILER_STATE_BUCKET    = local.state_bucket
    PROFILER_STEP_QUEUE      = "${local.queue_parent}/queues/${local.step_queue}"
    PROFILER_RUN_QUEUE       = "${local.queue_parent}/queues/${local.run_queue}"
    PROFILER_URL             = local.url
    PROFILER_INVOKER         = local.emails["invoker"]
    PROFILER_PACED_REGIONS   = join(",", local.paced_regions)
    PROFILER_RUNS_PER_MINUTE = tostring(var.runs_per_minute)
  }
  function_variables = {
    PROFILER_CONFIG           = "profiler.toml"
    THREADS                   = tostring(local.concurrency)
    LOG_EXECUTION_ID          = "false" # defaults to true here, which merges concurrent log entries
    PROFILER_SOURCE_SHA256    = sha256(join("", [for name in local.package_files : "${filesha256("${local.root}/${name}")}  ${name}\n"]))
    PROFILER_RULES_SHA256     = filesha256(local.rules_file)
    PROFILER_TRIGGER          = var.trigger
    PROFILER_EVENTARC_TRIGGER = "projects/${var.project_id}/locations/${local.trigger_location}/triggers/${var.service_name}"
    PROFILER_SINKS            = join(",", [for parent in local.sink_parents : "${parent}/sinks/${var.service_name}"])
    PROFILER_SWEEP_JOB        = local.has_sweep ? "${local.queue_parent}/jobs/${local.sweep_job}" : "off"
  }
}

data "archive_file" "source" {
  type        = "zip"
  output_path = "${path.root}/.terraform/${var.service_name}-${var.project_id}.zip"

  dynamic "source" {
    for_each = local.upload
    content {
      filename = source.key
      content  = file(source.value)
    }
  }
}

# The build account's IAM condition matches the name's prefix.
resource "google_storage_bucket" "source" {
  project                     = var.project_id
  name                        = "run-sources-${var.service_name}-${local.project_number}"
  location                    = var.location
  labels                      = local.labels
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true
  depends_on                  = [google_project_service.api]
}

# A content-addressed name triggers a rebuild when the source changes.
resource "google_storage_bucket_object" "source" {
  bucket = google_storage_bucket.source.name
  name   = "${data.archive_file.source.output_sha256}.zip"
  source = data.archive_file.source.output_path
}

# Creates a Cloud Run service of the same name. google_cloud_run_v2_service cannot build from source.
resource "google_cloudfunctions2_function" "function" {
  project  = var.project_id
  location = var.location
  name     = var.service_name
  labels   = local.labels

  build_config {
    runtime         = var.base_image
    entry_point     = "main"
    service_account = "projects/${var.project_id}/serviceAccounts/${local.emails["builder"]}"

    source {
      storage_source {
        bucket = google_storage_bucket.source.name
        object = google_storage_bucket_object.source.name
      }
    }
  }

  service_config {
    service_account_email            = local.emails["function"]
    ingress_settings                 = "ALLOW_INTERNAL_ONLY"
    available_cpu                    = "1"
    available_memory                 = "512Mi"
    max_instance_request_concurrency = local.concurrency
    max_instance_count               = var.max_instances
    timeout_seconds                  = local.timeout_seconds
    all_traffic_on_latest_revision   = true
    environment_variables            = { for name, value in merge(local.shared_variables, local.function_variables) : name => value if value != "" }
  }

  depends_on = [time_sleep.grants]
}

resource "google_cloud_run_v2_service_iam_member" "grant" {
  for_each   = { for it in local.roles_on["service"] : "${it.account} ${it.role}" => it }
  project    = var.project_id
  location   = var.location
  name       = var.service_name
  role       = each.value.role
  member     = "serviceAccount:${local.emails[each.value.account]}"
  depends_on = [google_cloudfunctions2_function.function]
}
