locals {
  step_queue    = "${var.service_name}-steps"
  run_queue     = "${var.service_name}-runs"
  paced_regions = flatten([for project in local.scan_projects : [for region in local.scan_regions : "${project}/${region}"]])
  run_queues    = concat([local.run_queue], [for it in local.paced_regions : "${local.run_queue}-${replace(it, "/", "-")}"])
  queues        = concat([local.step_queue], local.run_queues)
  queue_grants  = flatten([for queue in local.queues : [for it in local.roles_on["queues"] : merge(it, { queue = queue })]])
}

resource "google_cloud_tasks_queue" "queue" {
  for_each = toset(local.queues)
  project  = var.project_id
  location = local.queue_location
  name     = each.key

  # Deleting a queue would lose its tasks, and block its name for days.
  deletion_policy = "ABANDON"

  rate_limits {
    max_dispatches_per_second = each.key == local.step_queue ? 100 : 16 * var.runs_per_minute / 1000
    max_concurrent_dispatches = each.key == local.step_queue ? 200 : ceil(4 * var.runs_per_minute / 30)
  }

  retry_config {
    min_backoff        = "5s"
    max_backoff        = "300s"
    max_doublings      = 6
    max_attempts       = 100
    max_retry_duration = "172800s"
  }

  # A manual pause is the off switch, so an apply must not undo it.
  lifecycle {
    ignore_changes = [desired_state]
  }

  depends_on = [google_project_service.api]
}

resource "google_cloud_tasks_queue_iam_member" "grant" {
  for_each   = { for it in local.queue_grants : "${it.queue} ${it.account} ${it.role}" => it }
  project    = var.project_id
  location   = local.queue_location
  name       = each.value.queue
  role       = each.value.role
  member     = "serviceAccount:${local.emails[each.value.account]}"
  depends_on = [google_cloud_tasks_queue.queue, google_service_account.account]
}
