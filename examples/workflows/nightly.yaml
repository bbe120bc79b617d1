# Runs a scheduled query, then the Dataform actions that have a tag. The deployed function profiles
# what they rebuild. docs/ci.md lists the arguments, and the commands that deploy this.
#
# The two calls that start something are not retried: a lost answer would start it twice.

main:
  params: [args]
  steps:
    - read_arguments:
        assign:
          - transfers: https://bigquerydatatransfer.googleapis.com/v1/
          - dataform: https://dataform.googleapis.com/v1/
          - query: ${args.scheduled_query}
          - repository: ${args.repository}
          - commitish: ${default(map.get(args, "git"), "main")}
          - timeout_seconds: ${default(map.get(args, "timeout_seconds"), 3600)}
          - poll_seconds: ${default(map.get(args, "poll_seconds"), 30)}
          - invocation_config:
              includedTags:
                - ${default(map.get(args, "tag"), "daily")}
    - choose_account:
        switch:
          - condition: ${"service_account" in args}
            assign:
              - invocation_config.serviceAccount: ${args.service_account}

    - start_query:
        call: http.post
        args:
          url: ${transfers + query + ":startManualRuns"}
          auth:
            type: OAuth2
          body:
            requestedRunTime: ${time.format(sys.now())}
        result: started
    - await_query:
        call: await_success
        args:
          url: ${transfers + started.body.runs[0].name}
          timeout_seconds: ${timeout_seconds}
          poll_seconds: ${poll_seconds}
        result: query_run

    - compile:
        try:
          call: http.post
          args:
            url: ${dataform + repository + "/compilationResults"}
            auth:
              type: OAuth2
            body:
              gitCommitish: ${commitish}
          result: compiled
        retry: ${http.default_retry}
    - check_compilation:
        switch:
          - condition: ${"compilationErrors" in compiled.body}
            raise:
              message: The Dataform project does not compile.
              errors: ${compiled.body.compilationErrors}
    - start_dataform:
        call: http.post
        args:
          url: ${dataform + repository + "/workflowInvocations"}
          auth:
            type: OAuth2
          body:
            compilationResult: ${compiled.body.name}
            invocationConfig: ${invocation_config}
        result: invoked
    - await_dataform:
        call: await_success
        args:
          url: ${dataform + invoked.body.name}
          timeout_seconds: ${timeout_seconds}
          poll_seconds: ${poll_seconds}
        result: invocation

    - done:
        return:
          query_run: ${query_run}
          invocation: ${invocation}

# Both services use the same words for the final states.
await_success:
  params: [url, timeout_seconds, poll_seconds]
  steps:
    - set_deadline:
        assign:
          - deadline: ${sys.now() + timeout_seconds}
    - look:
        try:
          call: http.get
          args:
            url: ${url}
            auth:
              type: OAuth2
          result: answer
        retry:
          predicate: ${http.default_retry_predicate}
          max_retries: 10
          backoff:
            initial_delay: 1
            max_delay: 60
            multiplier: 2
    - decide:
        switch:
          - condition: ${answer.body.state == "SUCCEEDED"}
            return: ${answer.body.name}
          - condition: ${answer.body.state == "FAILED" or answer.body.state == "CANCELLED"}
            raise:
              message: ${answer.body.name + " ended as " + answer.body.state + "."}
              run: ${answer.body}
          - condition: ${sys.now() >= deadline}
            raise:
              message: ${answer.body.name + " did not end in time. It was not cancelled."}
    - wait:
        call: sys.sleep
        args:
          seconds: ${poll_seconds}
        next: look
