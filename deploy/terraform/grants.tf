# The grants of profiler/permissions.csv. Each is additive: it adds one member to a policy.

locals {
  is_enabled  = { always = true, CATALOG_PUBLISHING = var.catalog_publishing }
  permissions = [for row in csvdecode(file("${local.root}/profiler/permissions.csv")) : row if local.is_enabled[row.when]]
  roles_on = {
    for kind in distinct(local.permissions[*].on) :
    kind => distinct([for row in local.permissions : { account = row.account, role = row.role } if row.on == kind])
  }

  dataset_paths = {
    for name in distinct(concat(local.datasets, var.export_datasets)) :
    name => "projects/${split(".", name)[0]}/datasets/${concat(split(".", name), ["*"])[1]}"
  }
  dataset_conditions = {
    for name, path in local.dataset_paths : name => (
      trimsuffix(path, "*") != path
      ? "resource.name.startsWith(\"${trimsuffix(path, "*")}\")"
      : "resource.name == \"${path}\" || resource.name.startsWith(\"${path}/\")"
    )
  }
  bucket_condition = join(" || ", [
    for prefix in ["run-sources-", "gcf-v2-sources-", "gcf-v2-uploads-"] :
    "resource.name.startsWith(\"projects/_/buckets/${prefix}\")"
  ])

  # For each value of the `on` column: the projects, and the condition in each.
  scopes = {
    project          = [{ project = var.project_id, condition = "" }]
    source-buckets   = [{ project = var.project_id, condition = local.bucket_condition }]
    scan-projects    = [for project in local.scan_projects : { project = project, condition = "" }]
    job-projects     = [for project in local.job_projects : { project = project, condition = "" }]
    dataset-projects = [for name in local.datasets : { project = split(".", name)[0], condition = "" }]
    datasets         = [for name in local.datasets : { project = split(".", name)[0], condition = local.dataset_conditions[name] }]
    export-datasets  = [for name in var.export_datasets : { project = split(".", name)[0], condition = local.dataset_conditions[name] }]
  }
  scoped_roles = flatten([
    for kind, scopes in local.scopes : [
      for scope in scopes : [for role in try(local.roles_on[kind], []) : merge(scope, role)]
    ]
  ])

  # A managed account needs no condition to access every dataset of a project.
  account_grants = [
    for it in local.scoped_roles : merge(it, {
      title     = var.service_name
      condition = it.condition == "resource.name.startsWith(\"projects/${it.project}/datasets/\")" ? "" : it.condition
    }) if it.account != "dataplex-agent"
  ]
  # In its own project, an agent's default role covers reads and exports.
  dataplex_grants = flatten([
    for it in local.scoped_roles : [
      for agent_project in local.scan_projects : merge(it, {
        account = "dataplex-agent/${agent_project}"
        title   = agent_project == var.project_id ? var.service_name : "${var.service_name}.${var.project_id}"
      }) if agent_project != it.project
    ] if it.account == "dataplex-agent"
  ])
  # The condition is always true. It separates this binding from Google's shared one, which
  # `terraform destroy` would otherwise revoke.
  default_role_grants = flatten([
    for name, agent in local.agents : [
      for it in local.roles_on["own-project"] : {
        project   = agent.project
        account   = name
        role      = it.role
        title     = "${var.service_name}.${var.project_id}"
        condition = "request.time > timestamp(\"2000-01-01T00:00:00Z\")"
      } if it.account == "${agent.service}-agent"
    ]
  ])

  project_grants = {
    for it in distinct(concat(local.account_grants, local.dataplex_grants, local.default_role_grants)) :
    join(" ", compact([it.project, it.account, it.role, it.condition])) => it
  }
  custom_roles = toset(concat(
    [for it in local.account_grants : "${it.project}/${it.role}" if trimprefix(it.role, "roles/") == it.role],
    [for it in local.roles_on["state-bucket"] : "${var.project_id}/${it.role}"],
  ))
  role_prefix = replace(var.service_name, "-", "_")
}

resource "google_project_iam_custom_role" "role" {
  for_each    = local.custom_roles
  project     = dirname(each.key)
  role_id     = "${local.role_prefix}.${basename(each.key)}"
  title       = "${var.service_name}: ${basename(each.key)}"
  permissions = [for row in local.permissions : row.permission if row.role == basename(each.key)]
  depends_on  = [google_project_service.api]
}

resource "google_project_iam_member" "grant" {
  for_each = local.project_grants
  project  = each.value.project
  member   = "serviceAccount:${local.emails[each.value.account]}"
  role = (
    contains(local.custom_roles, "${each.value.project}/${each.value.role}")
    ? "projects/${each.value.project}/roles/${local.role_prefix}.${each.value.role}"
    : each.value.role
  )

  dynamic "condition" {
    for_each = compact([each.value.condition])
    content {
      title      = each.value.title
      expression = condition.value
    }
  }

  depends_on = [google_project_iam_custom_role.role, google_project_service_identity.agent, google_service_account.account]
}

# A folder cannot define a custom role.
resource "google_folder_iam_member" "grant" {
  for_each = merge([
    for it in local.roles_on["job-folders"] : { for folder in local.job_folders : "${folder} ${it.account} ${it.role}" => merge(it, { folder = folder }) }
  ]...)
  folder     = each.value.folder
  role       = each.value.role
  member     = "serviceAccount:${local.emails[each.value.account]}"
  depends_on = [google_service_account.account]
}

resource "google_service_account_iam_member" "invoker" {
  for_each           = { for it in local.roles_on["invoker"] : "${it.account} ${it.role}" => it }
  service_account_id = "projects/${var.project_id}/serviceAccounts/${local.emails["invoker"]}"
  role               = each.value.role
  member             = "serviceAccount:${local.emails[each.value.account]}"
  depends_on         = [google_project_service_identity.agent, google_service_account.account]
}

# A revision or trigger fails until its grants have propagated, also after an upgrade.
resource "time_sleep" "grants" {
  create_duration = "120s"
  triggers        = { permissions = filesha256("${local.root}/profiler/permissions.csv") }
  depends_on = [
    google_cloud_tasks_queue_iam_member.grant,
    google_folder_iam_member.grant,
    google_project_iam_member.grant,
    google_service_account_iam_member.invoker,
    google_storage_bucket_iam_member.grant,
  ]
}
