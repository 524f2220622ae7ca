# yaml-language-server: $schema=../../schemas/flow.schema.json
description: Copies contacts from a paged API, five at a time.
concurrency: 1
steps:
  - while:
      until: "!steps.page.body.next"
      steps:
        - id: page
          http: ${{ secrets.SERVICES_URL }}/contacts/${{ steps.page?.body.next ?? "first" }}
          retries: 5
        - forEach:
            items: steps.page.body.contacts
            as: contact
            parallelism: 5
            steps:
              - id: save
                http:
                  method: PUT
                  url: ${{ secrets.SERVICES_URL }}/crm/${{ contact.id }}
                  json: ${{ contact }}
                idempotent: true
                retries: 3
        - id: count
          set: ${{ (steps.count ?? 0) + steps.page.body.contacts.length }}
output:
  imported: ${{ steps.count }}
