# The policies of deploy/alerts/*.json, shared with deploy.sh.

locals {
  alerts = {
    for name in fileset("${local.root}/deploy/alerts", "*.json") :
    trimsuffix(name, ".json") => jsondecode(replace(file("${local.root}/deploy/alerts/${name}"), "{{service_name}}", var.service_name))
    if local.has_alerts && (local.has_sweep || name != "sweep.json")
  }
}

resource "google_logging_metric" "sweep_failures" {
  count      = local.has_alerts && local.has_sweep ? 1 : 0
  project    = var.project_id
  name       = "${local.sweep_job}-failures"
  filter     = replace(chomp(file("${local.root}/deploy/alerts/sweep-failures.filter")), "{{service_name}}", var.service_name)
  depends_on = [google_project_service.api]
}

# Monitoring rejects a policy on a new metric for up to 10 minutes, and the provider does not retry.
resource "time_sleep" "metric" {
  count           = local.has_alerts && local.has_sweep ? 1 : 0
  create_duration = "600s"
  depends_on      = [google_logging_metric.sweep_failures]
}

resource "google_monitoring_alert_policy" "alert" {
  for_each              = local.alerts
  project               = var.project_id
  display_name          = each.value.displayName
  severity              = each.value.severity
  combiner              = each.value.combiner
  user_labels           = each.value.userLabels
  notification_channels = distinct([for it in var.notification_channel : "projects/${var.project_id}/notificationChannels/${basename(it)}"])

  documentation {
    mime_type = each.value.documentation.mimeType
    content   = each.value.documentation.content
    subject   = try(each.value.documentation.subject, "")
  }

  dynamic "alert_strategy" {
    for_each = try([each.value.alertStrategy], [])
    content {
      auto_close = alert_strategy.value.autoClose
      notification_rate_limit {
        period = alert_strategy.value.notificationRateLimit.period
      }
    }
  }

  conditions {
    display_name = each.value.conditions[0].displayName

    dynamic "condition_matched_log" {
      for_each = try([each.value.conditions[0].conditionMatchedLog], [])
      content {
        filter           = condition_matched_log.value.filter
        label_extractors = condition_matched_log.value.labelExtractors
      }
    }

    dynamic "condition_threshold" {
      for_each = try([each.value.conditions[0].conditionThreshold], [])
      content {
        filter                  = condition_threshold.value.filter
        comparison              = condition_threshold.value.comparison
        threshold_value         = condition_threshold.value.thresholdValue
        duration                = condition_threshold.value.duration
        evaluation_missing_data = condition_threshold.value.evaluationMissingData
        aggregations {
          alignment_period     = condition_threshold.value.aggregations[0].alignmentPeriod
          per_series_aligner   = condition_threshold.value.aggregations[0].perSeriesAligner
          cross_series_reducer = condition_threshold.value.aggregations[0].crossSeriesReducer
        }
      }
    }
  }

  depends_on = [google_cloudfunctions2_function.function, time_sleep.metric]
}
