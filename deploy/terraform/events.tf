# The function's callers: the audit trigger or the log sinks, and the sweep.

locals {
  # Only a global audit trigger receives the jobs of US and EU datasets.
  trigger_location = local.has_sink ? var.location : "global"
  event_filters = {
    audit = {
      type        = "google.cloud.audit.log.v1.written"
      serviceName = "bigquery.googleapis.com"
      methodName  = "google.cloud.bigquery.v2.JobService.InsertJob"
    }
    sink = { type = "google.cloud.pubsub.topic.v1.messagePublished" }
  }

  topic         = "projects/${var.project_id}/topics/${var.service_name}"
  sink_projects = [for project in local.job_projects : project if local.has_sink]
  sink_parents  = concat([for project in local.sink_projects : "projects/${project}"], local.job_folders)
  sink_writers = merge(
    { for project in local.sink_projects : "projects/${project}" => google_logging_project_sink.sink[project].writer_identity },
    { for folder in local.job_folders : folder => google_logging_folder_sink.sink[folder].writer_identity },
  )
  # An account may contain three regex metacharacters: . + *
  account_pattern = replace(replace(replace(join("|", distinct(var.sa_dataform)), ".", "[.]"), "+", "[+]"), "*", ".*")
  sink_filter     = replace(chomp(file("${local.root}/deploy/sink.filter")), "{{accounts}}", local.account_pattern)

  sweep_job = "${var.service_name}-sweep"
}

resource "google_eventarc_trigger" "trigger" {
  for_each        = toset([var.trigger])
  project         = var.project_id
  location        = local.trigger_location
  name            = var.service_name
  service_account = local.emails["invoker"]

  dynamic "matching_criteria" {
    for_each = local.event_filters[each.key]
    content {
      attribute = matching_criteria.key
      value     = matching_criteria.value
    }
  }

  dynamic "transport" {
    for_each = local.has_sink ? [local.topic] : []
    content {
      pubsub {
        topic = transport.value
      }
    }
  }

  destination {
    cloud_run_service {
      service = var.service_name
      region  = var.location
    }
  }

  depends_on = [google_cloud_run_v2_service_iam_member.grant, google_pubsub_topic.topic]
}

resource "google_pubsub_topic" "topic" {
  count      = local.has_sink ? 1 : 0
  project    = var.project_id
  name       = var.service_name
  labels     = local.labels
  depends_on = [google_project_service.api]
}

resource "google_logging_project_sink" "sink" {
  for_each               = toset(local.sink_projects)
  project                = each.key
  name                   = var.service_name
  destination            = "pubsub.googleapis.com/${local.topic}"
  filter                 = local.sink_filter
  unique_writer_identity = true
  depends_on             = [google_eventarc_trigger.trigger]
}

resource "google_logging_folder_sink" "sink" {
  for_each         = toset(local.job_folders)
  folder           = each.key
  name             = var.service_name
  destination      = "pubsub.googleapis.com/${local.topic}"
  filter           = local.sink_filter
  include_children = true
  depends_on       = [google_eventarc_trigger.trigger]
}

resource "google_pubsub_topic_iam_member" "grant" {
  for_each = merge([
    for it in local.roles_on["topic"] : { for parent in local.sink_parents : "${parent} ${it.role}" => merge(it, { parent = parent }) }
  ]...)
  project = var.project_id
  topic   = local.topic
  role    = each.value.role
  member  = local.sink_writers[each.value.parent]
}

resource "google_cloud_scheduler_job" "sweep" {
  count            = local.has_sweep ? 1 : 0
  project          = var.project_id
  region           = local.queue_location
  name             = local.sweep_job
  schedule         = var.sweep_schedule
  time_zone        = "Etc/UTC"
  attempt_deadline = "${local.timeout_seconds}s"

  http_target {
    uri         = "${local.url}/"
    http_method = "POST"
    body        = base64encode("{}")
    headers = {
      Content-Type   = "application/json"
      ce-specversion = "1.0"
      ce-id          = "sweep"
      ce-source      = "dataform-profiler"
      ce-type        = "dataform-profiler.sweep"
    }

    oidc_token {
      service_account_email = local.emails["invoker"]
      audience              = local.url
    }
  }

  retry_config {
    retry_count          = 5
    min_backoff_duration = "30s"
    max_backoff_duration = "300s"
  }

  depends_on = [google_cloud_run_v2_service_iam_member.grant]
}
